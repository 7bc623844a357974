#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

#include <xloss/storage/file.hpp>

namespace xloss::detail {

/// The folder that holds `path`, which is "." for a bare name.
inline std::filesystem::path folder_of(const std::filesystem::path& path) {
    return path.has_parent_path() ? path.parent_path() : ".";
}

/// Makes the names in a folder survive a power cut.
inline void sync_folder(const std::filesystem::path& folder) {
    file::open(folder, O_RDONLY | O_DIRECTORY).sync();
}

/// Creates a folder and any parents that it lacks, so that they survive a power cut.
inline void create_folder(const std::filesystem::path& folder) {
    std::error_code ignored;
    if (std::filesystem::is_directory(folder, ignored)) return;
    const auto parent = folder_of(folder);
    if (parent != folder) create_folder(parent);
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_to("create the folder", folder);
    if (!std::filesystem::is_directory(folder, ignored)) fail_to("create the folder", folder, ENOTDIR);
    sync_folder(parent);
}

/// What a folder holds, in no order. Nothing if it does not exist.
inline std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
        entries.push_back(at->path());
    }
    if (error && error.value() != ENOENT) fail_to("list", folder, error.value());
    return entries;
}

}  // namespace xloss::detail
