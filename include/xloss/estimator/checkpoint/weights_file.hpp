#pragma once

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
#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/variables.hpp>
#include <xloss/storage/checkpoint_folder.hpp>
#include <xloss/storage/decimal.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

namespace xloss::detail {

inline constexpr char step_key[] = "xloss.step";

/// The tensors and the metadata to write to a file.
struct file_contents {
    std::vector<named_tensor> tensors;
    metadata meta;

    std::vector<stored_tensor> stored() const {
        std::vector<stored_tensor> all;
        for (const named_tensor& each : tensors) {
            all.push_back({each.header(), each.bytes()});
            if (each.is_row_major()) continue;
            all.back().reorder = [&each](std::size_t offset, std::span<std::byte> into) {
                each.read(offset, into);
            };
        }
        return all;
    }
};

/// A checkpoint or an export whose structure and checksum have been verified.
class weights_file : public safetensors_reader {
public:
    explicit weights_file(const std::filesystem::path& where) : safetensors_reader(where) {}

    /// A number in the metadata.
    std::optional<std::uint64_t> number(const std::string& key) const {
        const auto found = meta().find(key);
        return found == meta().end() ? std::nullopt : parse_decimal(found->second);
    }

    /// The F64 scalars whose names start with `prefix`, by the rest of their names.
    named_values scalars(std::string_view prefix) const {
        named_values found;
        for (const tensor_header& each : tensors()) {
            if (each.name.starts_with(prefix) && each.type == dtype_of<double> && each.shape.empty())
                found.emplace(each.name.substr(prefix.size()), load(each).scalar<double>());
        }
        return found;
    }

    /// Throws unless the tensors that `belongs` picks by name are exactly `wanted`, in type and shape too.
    template <std::derived_from<named_tensor> Tensor>
    void check_holds(const std::vector<Tensor>& wanted, const char* owner, auto belongs) const {
        const auto refuse = [&](const auto&... why) {
            fail<std::runtime_error>(path(), " is from another ", owner, ": ", why...,
                                     ". Nothing was changed");
        };
        std::map<std::string_view, const tensor_header*> unused;
        for (const tensor_header& each : tensors()) {
            if (belongs(each.name)) unused.emplace(each.name, &each);
        }
        for (const named_tensor& each : wanted) {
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

    /// A copy of one of the file's tensors.
    named_tensor load(const tensor_header& header) const {
        named_tensor copy = allocate_tensor(header);
        read(header.name, copy.bytes());
        return copy;
    }

    /// Fills a tensor that has the header of one of the file's.
    void read_into(const named_tensor& tensor) const {
        if (tensor.is_row_major()) return read(tensor.name, tensor.bytes());
        tensor.write(0, load(tensor.header()).bytes());
    }

    /// Changes nothing unless the file is of this model.
    void read_variables(const variable_list& variables) const {
        check_variables(variables);
        for (const variable& each : variables) read_into(each);
    }
};

inline constexpr char best_name[] = "best.safetensors";
inline constexpr char export_name[] = "model.safetensors";

/// The name of the best checkpoint if the usual one is taken by a file that training did not write.
inline constexpr char spare_best_name[] = "best.xloss.safetensors";

inline std::filesystem::path best_in(const std::filesystem::path& folder) {
    return folder / (exists(folder / spare_best_name) ? spare_best_name : best_name);
}

using damage_handler = std::function<void(const std::filesystem::path&, const damaged_file&)>;

/// Opens a file. If it is damaged, this calls `on_damage` and returns nothing.
inline std::optional<weights_file> open_if_intact(const std::filesystem::path& path,
                                                  const damage_handler& on_damage) try {
    return weights_file(path);
} catch (const damaged_file& damage) {
    on_damage(path, damage);
    return std::nullopt;
}

inline std::optional<weights_file> newest_intact(const std::filesystem::path& folder,
                                                 const damage_handler& on_damage) {
    for (const auto& [step, path] : checkpoints_in(folder)) {
        if (auto file = open_if_intact(path, on_damage)) return file;
    }
    return std::nullopt;
}

/// Opens the wanted weights, and throws if there are none.
inline weights_file find_weights(const run_config& config, const saved_weights& wanted) {
    using choice = saved_weights::choice;
    const std::filesystem::path& where = wanted.chosen == choice::path ? wanted.path : config.model_dir;
    if (wanted.chosen == choice::best) {
        if (exists(best_in(where))) return weights_file(best_in(where));
        fail<std::runtime_error>(where, " holds no best weights: only train_and_evaluate finds them");
    }
    if (wanted.chosen == choice::path && !is_directory(where)) return weights_file(where);
    auto file = newest_intact(where, [&](const auto&, const damaged_file& damage) {
        notify(config, damage.what(), ". It is passed over");
    });
    if (file) return std::move(*file);
    if (wanted.chosen == choice::path && exists(where / export_name))
        return weights_file(where / export_name);
    fail<std::runtime_error>(
        "nothing has been trained: ", where,
        " holds no intact checkpoint. Call train first, or pass the path of a checkpoint or an export");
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
    if (beside_checkpoints &&
        (to.filename() == best_name || to.filename() == spare_best_name || step_of_checkpoint(to))) {
        fail(to,
             " is the name of a checkpoint, and an export has no optimizer to resume with. Choose another");
    }
    return to;
}

/// Writes the wanted weights' variables and step to a file of their own, and returns its path.
inline std::filesystem::path write_export(const run_config& config, const variable_list& variables,
                                          const saved_weights& wanted, const std::filesystem::path& to) {
    std::filesystem::path target = export_path(config, to);
    const weights_file source = find_weights(config, wanted);
    source.check_variables(variables);
    file_contents contents;
    for (const variable& each : variables) contents.tensors.push_back(source.load(each.header()));
    if (const auto step = source.number(step_key)) contents.meta[step_key] = std::to_string(*step);
    write_safetensors(target, contents.stored(), contents.meta);
    return target;
}

}  // namespace xloss::detail
