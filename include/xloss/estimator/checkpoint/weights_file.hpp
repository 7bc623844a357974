#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/variables.hpp>
#include <xloss/storage/checkpoint_folder.hpp>
#include <xloss/storage/decimal.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

namespace xloss::detail {

inline constexpr char step_key[] = "xloss.step";

/// What a file is to hold.
struct file_contents {
    std::vector<tensor_ref> tensors;
    metadata meta;

    std::vector<stored_tensor> stored() const {
        std::vector<stored_tensor> all;
        for (const tensor_ref& each : tensors) {
            all.push_back({each.header(), each.bytes()});
            if (each.is_row_major()) continue;
            all.back().reorder = [&each](std::size_t offset, std::span<std::byte> into) {
                each.read(offset, into);
            };
        }
        return all;
    }
};

inline void write_tensors(const std::filesystem::path& path, const file_contents& contents,
                          const std::function<void(const std::string&)>& before_commit = {}) {
    write_safetensors(path, contents.stored(), contents.meta, before_commit);
}

/// A checkpoint or an export, found to be sound.
class weights_file {
public:
    explicit weights_file(const std::filesystem::path& where) : reader_(where) {}

    const std::filesystem::path& path() const { return reader_.path(); }
    const std::vector<tensor_header>& tensors() const { return reader_.tensors(); }

    const metadata& meta() const { return reader_.meta(); }
    bool has_checksum() const { return meta().contains(safetensors::checksum_key); }

    /// A number in the metadata.
    std::optional<std::uint64_t> number(const std::string& key) const {
        const auto found = reader_.meta().find(key);
        return found == reader_.meta().end() ? std::nullopt : parse_decimal(found->second);
    }

    /// Throws unless the tensors that `belongs` picks by name are exactly `wanted`, in type and shape too.
    template <std::derived_from<tensor_ref> Tensor>
    void check_holds(const std::vector<Tensor>& wanted, const char* owner, auto belongs) const {
        const auto refuse = [&](const auto&... why) {
            fail<std::runtime_error>(path(), " is from another ", owner, ": ", why...,
                                     ". Nothing was changed");
        };
        std::map<std::string_view, const tensor_header*> unused;
        for (const tensor_header& each : tensors()) {
            if (belongs(each.name)) unused.emplace(each.name, &each);
        }
        for (const tensor_ref& each : wanted) {
            const auto found = unused.extract(each.name);
            if (!found) refuse("it has no \"", each.name, '"');
            if (*found.mapped() == each.header()) continue;
            refuse("its \"", each.name, "\" is ", describe(*found.mapped()), " and ours is ",
                   describe(each.header()));
        }
        if (!unused.empty()) refuse("it also has \"", unused.begin()->first, '"');
    }

    void check_variables(const variable_list& variables) const {
        check_holds(variables, "model",
                    [](const std::string& name) { return !name.starts_with(reserved_prefix); });
    }

    bool holds_variables(const variable_list& variables) const try {
        check_variables(variables);
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }

    /// `into` must have the header of one of the tensors.
    void read(const tensor_ref& into) const {
        if (into.is_row_major()) return reader_.read(into.name, into.bytes());
        owned_tensor in_order(into.header());
        reader_.read(into.name, in_order.ref().bytes());
        into.write(0, in_order.ref().bytes());
    }

    /// Changes nothing unless the file is of this model.
    void read_variables(const variable_list& variables) const {
        check_variables(variables);
        for (const variable& each : variables) read(each);
    }

private:
    safetensors_reader reader_;
};

/// Writes the variables of `source`, which pass through `variables`, and their step.
inline void write_export(const weights_file& source, const variable_list& variables,
                         const std::filesystem::path& to) {
    source.read_variables(variables);
    metadata meta;
    if (const auto step = source.number(step_key)) meta[step_key] = std::to_string(*step);
    write_tensors(to, {{variables.begin(), variables.end()}, std::move(meta)});
}

}  // namespace xloss::detail

namespace xloss {
namespace detail {

inline constexpr char best_name[] = "best.safetensors";
inline constexpr char export_name[] = "model.safetensors";

/// Holds the best checkpoint if the usual name was taken by a file that training did not write.
inline constexpr char spare_best_name[] = "best.xloss.safetensors";

inline std::filesystem::path best_in(const std::filesystem::path& folder) {
    return folder / (exists(folder / spare_best_name) ? spare_best_name : best_name);
}

inline bool is_best_name(const std::filesystem::path& path) {
    return path.filename() == best_name || path.filename() == spare_best_name;
}

inline bool is_damaged(const std::filesystem::path& path) try {
    const weights_file sound(path);
    return false;
} catch (const damaged_file&) {
    return true;
} catch (const std::runtime_error&) {
    return false;
}

using damage_handler = std::function<void(const std::filesystem::path&, const damaged_file&)>;

/// Nothing if the file is damaged.
inline std::optional<weights_file> open_if_sound(const std::filesystem::path& path,
                                                 const damage_handler& pass_over) {
    try {
        return weights_file(path);
    } catch (const damaged_file& damage) {
        pass_over(path, damage);
        return std::nullopt;
    }
}

inline std::optional<weights_file> newest_sound(const std::filesystem::path& folder,
                                                const damage_handler& pass_over) {
    for (const auto& [step, path] : checkpoints_in(folder)) {
        if (auto file = open_if_sound(path, pass_over)) return file;
    }
    return std::nullopt;
}

/// Throws if there are none.
inline weights_file find_weights(const run_config& config, const saved_weights& wanted) {
    using choice = saved_weights::choice;
    const std::filesystem::path& where = wanted.chosen == choice::path ? wanted.path : config.model_dir;
    if (wanted.chosen == choice::best) {
        if (exists(best_in(where))) return weights_file(best_in(where));
        fail<std::runtime_error>(where, " holds no best weights: only train_and_evaluate finds them");
    }
    if (wanted.chosen == choice::path && !is_directory(where)) return weights_file(where);
    auto file = newest_sound(where, [&](const auto&, const damaged_file& damage) {
        notify(config, damage.what(), ". It is passed over");
    });
    if (file) return std::move(*file);
    if (wanted.chosen == choice::path && exists(where / export_name))
        return weights_file(where / export_name);
    fail<std::runtime_error>(
        "nothing has been trained: ", where,
        " holds no sound checkpoint. Call train first, or pass the path of a checkpoint or an export");
}

/// Where an export goes. It never takes the place of a checkpoint, nor of another program's file that the
/// caller did not name.
inline std::filesystem::path export_path(const run_config& config, const std::filesystem::path& to) {
    if (to.extension() != ".safetensors" || is_directory(to)) {
        const std::filesystem::path file = (to.empty() ? config.model_dir / "export" : to) / export_name;
        if (exists(file) && safetensors_reader::stated_checksum(file).empty()) {
            fail<std::runtime_error>(file,
                                     " was not written by xloss. Move it away, or to replace it, give "
                                     "export_weights that whole path");
        }
        return file;
    }
    const bool beside_checkpoints = !checkpoints_in(folder_of(to)).empty();
    if (beside_checkpoints && (is_best_name(to) || step_of_checkpoint(to))) {
        fail(to,
             " is the name of a checkpoint, and an export has no optimizer to resume with. Choose another");
    }
    return to;
}

}  // namespace detail

/// Fills a model's variables from a checkpoint, an export, or a folder of either. It throws, and changes
/// nothing, unless the file is sound and has exactly these variables.
template <detail::has_variables Model>
void load_weights(Model& model, const std::filesystem::path& path) {
    detail::find_weights({}, path).read_variables(detail::variables_of(model));
}

}  // namespace xloss
