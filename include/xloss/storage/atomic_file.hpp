#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include <xloss/storage/file.hpp>
#include <xloss/storage/lease.hpp>

namespace xloss::detail {

inline constexpr std::string_view temporary_prefix = ".xloss-partial-";

/// Replaces a file atomically and durably: it writes a temporary in the same folder, syncs it and renames it.
/// Without a `commit`, the destructor removes the temporary. The temporary is locked, which tells it from one
/// whose writer has died.
class atomic_file {
public:
    explicit atomic_file(const std::filesystem::path& path) : file_(create_temporary(path)) {}
    atomic_file(const atomic_file&) = delete;
    atomic_file& operator=(const atomic_file&) = delete;
    ~atomic_file() {
        if (!temporary_.empty()) ::unlink(temporary_.c_str());
    }

    const file& contents() const { return file_; }

    /// Replaces any older file of the same name.
    void commit() {
        file_.sync();
        if (std::rename(temporary_.c_str(), file_.path().c_str()) != 0) fail_to("write", file_.path());
        temporary_.clear();
        sync_folder(folder_of(file_.path()));
    }

private:
    file create_temporary(const std::filesystem::path& path) {
        const auto folder = folder_of(path);
        create_folder(folder);
        const std::string stem = std::string(temporary_prefix) + std::to_string(::getpid()) + '-';
        for (std::size_t attempt = 0;; ++attempt) {
            temporary_ = folder / (stem + std::to_string(attempt));
            auto created = file::try_create(temporary_, path);
            if (!created) continue;
            // Until it is locked, `remove_abandoned_temporaries` may delete it.
            const bool taken = !created->try_lock() && errno == EWOULDBLOCK;
            if (!taken && created->status().st_nlink != 0) return std::move(*created);
        }
    }

    std::filesystem::path temporary_;
    file file_;
};

/// Removes the temporaries of writers that were killed, in `folder` and `depth` levels of folders below it.
/// It follows no links, and skips what it may not touch. On a file system without locks, it checks the
/// process ID in the name.
inline void remove_abandoned_temporaries(const std::filesystem::path& folder, int depth) {
    std::error_code error, ignored;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
        const auto& path = at->path();
        if (at->is_symlink(ignored)) continue;
        if (at->is_directory(ignored)) {
            if (depth > 0) remove_abandoned_temporaries(path, depth - 1);
        } else if (const std::string name = path.filename(); name.starts_with(temporary_prefix)) {
            const auto temporary = file::try_open(path, O_WRONLY | O_NONBLOCK, path);
            if (!temporary) continue;
            if (temporary->try_lock() ||
                (errno != EWOULDBLOCK && names_dead_process(name.substr(temporary_prefix.size())))) {
                ::unlink(path.c_str());
            }
        }
    }
}

}  // namespace xloss::detail
