#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/weights_file.hpp>
#include <xloss/storage/checkpoint_folder.hpp>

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
