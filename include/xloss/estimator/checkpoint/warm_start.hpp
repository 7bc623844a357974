#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <ostream>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <xloss/estimator/checkpoint/convert.hpp>
#include <xloss/estimator/checkpoint/weights_file.hpp>

namespace xloss {

/// How a file may differ from the model, beyond types that widen.
struct load_options {
    /// Replaces the start of the file's names: `{{"module.", ""}}`. The longest that matches applies.
    std::map<std::string, std::string> rename{};

    /// Names that start with one of these, after renaming, are left alone in the model and in the file.
    std::vector<std::string> skip{};

    bool allow_missing = false;  ///< a variable that the file lacks keeps its values
    bool allow_extra = false;    ///< a tensor that the model lacks is passed over
    bool narrow = false;         ///< reals may be rounded to a narrower type
};

struct load_report {
    std::vector<std::string> loaded;  ///< the variables that were filled
    std::vector<std::string> kept;    ///< the variables that keep their values
    std::vector<std::string> unused;  ///< the file's other tensors, by their names there

    friend std::ostream& operator<<(std::ostream& stream, const load_report& r) {
        return stream << "loaded " << r.loaded.size()
                      << " variables. Not loaded: " << detail::list_names(r.kept, std::identity())
                      << ". Unused in the file: " << detail::list_names(r.unused, std::identity());
    }
};

namespace detail {

/// The files that a path stands for: the shards of a Hugging Face index, or else one of `find_weights`.
inline std::list<weights_file> open_shards(const std::filesystem::path& path) {
    std::list<weights_file> files;
    const bool has_no_other =
        is_directory(path) && checkpoints_in(path).empty() && !exists(path / export_name);
    const std::filesystem::path index = has_no_other ? path / "model.safetensors.index.json" : path;
    if (has_no_other && !exists(index)) {
        fail<std::runtime_error>(path, " holds no checkpoint, ", export_name, " or ",
                                 index.filename().string(), ". Only safetensors files can be loaded");
    }
    if (index.extension() != ".json") {
        files.push_back(find_weights({}, path));
        return files;
    }
    std::ifstream text(index);
    if (!text) fail_to("read", index, errno);
    std::set<std::string> names;
    try {
        const nlohmann::json parsed = nlohmann::json::parse(text);
        for (const auto& name : parsed.at("weight_map")) names.insert(name.get<std::string>());
    } catch (const nlohmann::json::exception& error) {
        fail<damaged_file>(index, " is no index of shards: ", error.what());
    }
    for (const std::string& name : names) {
        if (name.find_first_of(std::string_view("/\0", 2)) != name.npos)
            fail<damaged_file>(index, " names the shard ", excerpt(name), ", which is no file of its folder");
        files.emplace_back(folder_of(index) / name);
    }
    return files;
}

/// The tensors of some files, matched with a model's variables.
class warm_start {
public:
    /// Throws unless the options allow every difference.
    warm_start(const variable_list& variables, const std::filesystem::path& path, const load_options& options)
        : path_(path), options_(options), files_(open_shards(path)) {
        for (const weights_file& file : files_) {
            for (const tensor_header& each : file.tensors()) {
                if (each.name.starts_with(reserved_prefix)) continue;
                const auto [other, is_new] = unmatched_.emplace(renamed(each.name), stored{&file, &each});
                if (is_new) continue;
                refuse("its \"", other->second.header->name, "\" and \"", each.name, "\" would both fill \"",
                       other->first, '"');
            }
        }
        check_skips(variables);
        for (const variable& v : variables) match(v);
        for (const auto& [name, tensor] : unmatched_) {
            if (!options.allow_extra && !is_skipped(name)) {
                refuse("it also has \"", tensor.header->name,
                       "\". To pass over the tensors that the model lacks, give .allow_extra = true");
            }
            report_.unused.push_back(tensor.header->name);
        }
        if (matches_.empty() && !variables.empty())
            refuse("none of the variables would be loaded", rename_advice(variables[0].name));
    }

    load_report load() const {
        for (const auto& [v, tensor] : matches_) v->write(0, converted(*v, tensor).bytes());
        return report_;
    }

private:
    struct stored {
        const weights_file* file;
        const tensor_header* header;
    };

    [[noreturn]] void refuse(const auto&... why) const {
        fail<std::runtime_error>(path_, " is from another model: ", why..., ". Nothing was changed");
    }

    std::string renamed(const std::string& name) const {
        // Of two prefixes of one name, the longer sorts later.
        for (auto rule = options_.rename.rbegin(); rule != options_.rename.rend(); ++rule) {
            if (name.starts_with(rule->first)) return rule->second + name.substr(rule->first.size());
        }
        return name;
    }

    bool is_skipped(const std::string& name) const {
        return std::any_of(options_.skip.begin(), options_.skip.end(),
                           [&](const std::string& prefix) { return name.starts_with(prefix); });
    }

    /// A misspelt prefix would load what was to be left alone.
    void check_skips(const variable_list& variables) const {
        for (const std::string& prefix : options_.skip) {
            const auto next = unmatched_.lower_bound(prefix);
            const auto is_under = [&](const variable& v) { return v.name.starts_with(prefix); };
            if ((next == unmatched_.end() || !next->first.starts_with(prefix)) &&
                std::none_of(variables.begin(), variables.end(), is_under))
                fail(".skip has \"", prefix, "\", but no name in the model or in ", path_,
                     " starts with that");
        }
    }

    /// The option that would give a tensor this name, if the two differ by a prefix.
    std::string rename_advice(const std::string& wanted) const {
        const auto front = [](const std::string& whole, const std::string& end) {
            const std::string rest = whole.substr(0, whole.size() - std::min(whole.size(), end.size()));
            return whole.ends_with(end) && (rest.ends_with('.') || rest.ends_with('/')) ? rest : "";
        };
        for (const auto& [name, tensor] : unmatched_) {
            const std::string &theirs = tensor.header->name, from = front(theirs, wanted),
                              to = front(wanted, theirs);
            if (from != to)
                return ". To load its \"" + theirs + "\", give .rename = {{\"" + from + "\", \"" + to +
                       "\"}}";
        }
        return "";
    }

    void match(const variable& v) {
        const auto found = unmatched_.find(v.name);
        if (is_skipped(v.name) || (found == unmatched_.end() && options_.allow_missing))
            return report_.kept.push_back(v.name);
        if (found == unmatched_.end()) {
            refuse("it has no \"", v.name, '"', rename_advice(v.name),
                   ". To keep the values of the variables that it lacks, give .allow_missing = true");
        }
        const stored tensor = unmatched_.extract(found).mapped();
        const tensor_header &theirs = *tensor.header, ours = v.header();
        const auto differs = [&](const auto&... remedy) {
            refuse("its \"", theirs.name, "\" is ", describe(theirs), " and ours is ", describe(ours),
                   remedy...);
        };
        if (theirs.shape != ours.shape || !is_convertible(theirs.type, v.type))
            differs(". To keep the model's values, as for a new head, give .skip = {\"", v.name,
                    "\"} or a prefix");
        if (narrows(theirs.type, v.type) && !options_.narrow) differs(". To round it, give .narrow = true");
        // Only these conversions can fail, so they are tried before any variable changes.
        if (theirs.type != v.type && (narrows(theirs.type, v.type) || is_integer(v.type)))
            converted(v, tensor);
        matches_.emplace_back(&v, tensor);
        report_.loaded.push_back(v.name);
    }

    named_tensor converted(const variable& v, const stored& tensor) const {
        const named_tensor theirs = tensor.file->load(*tensor.header);
        const named_tensor ours = theirs.type == v.type ? theirs : allocate_tensor(v.header());
        if (theirs.type != v.type && !convert_elements(theirs, ours))
            refuse("its \"", theirs.name, "\" has a number that is out of the range of ", name_of(v.type));
        return ours;
    }

    const std::filesystem::path& path_;
    const load_options& options_;
    std::list<weights_file> files_;
    std::map<std::string, stored> unmatched_;  // by their names after renaming
    std::vector<std::pair<const variable*, stored>> matches_;
    load_report report_;
};

}  // namespace detail

/// Fills a model's variables from a safetensors file, a model directory, or a Hugging Face folder or index of
/// shards. Types widen silently. It throws, and changes nothing, if a file is damaged or differs from the
/// model in a way that the options do not allow.
template <detail::has_variables Model>
load_report load_weights(Model& model, const std::filesystem::path& path, const load_options& options = {}) {
    const detail::variable_list variables(model);
    return detail::warm_start(variables, path, options).load();
}

}  // namespace xloss
