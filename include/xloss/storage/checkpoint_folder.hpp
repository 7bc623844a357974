#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <xloss/storage/atomic_file.hpp>
#include <xloss/storage/decimal.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/lease.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// A write-ahead log of the safetensors files that training wrote in a folder, which are the only ones that
/// it may replace or delete. Each line has a name and a checksum, and is synced before the file appears.
class manifest {
public:
    /// If the folder has no manifest, this starts one with the files that `adopted()` returns.
    manifest(const std::filesystem::path& folder, const auto& adopted) : path_(folder / ".xloss-manifest") {
        if (!exists(path_)) create(adopted());
        load();
    }

    /// Whether a file of this name was ever written.
    bool lists(const std::filesystem::path& path) const { return checksums_.contains(path.filename()); }

    /// Whether the file that now has this name has a checksum that the log lists for it.
    bool owns(const std::filesystem::path& path) const {
        return lists(path) &&
               checksums_.at(path.filename()).contains(safetensors_reader::stated_checksum(path));
    }

    void add(const std::filesystem::path& path, const std::string& checksum) {
        const file log = file::open(path_, O_WRONLY | O_CREAT);
        append(log, path, checksum);
        log.sync();
        checksums_[path.filename()].insert(checksum);
    }

private:
    /// The line break comes first, so that a torn line spoils no other.
    static void append(const file& log, const std::filesystem::path& path, const std::string& checksum) {
        const std::string line = '\n' + path.filename().string() + ' ' + checksum;
        log.write_at(static_cast<std::uint64_t>(log.status().st_size), std::as_bytes(std::span(line)));
    }

    void create(const std::vector<std::filesystem::path>& adopted) const {
        atomic_file log(path_);
        for (const auto& path : adopted)
            append(log.contents(), path, safetensors_reader::stated_checksum(path));
        log.commit();
    }

    void load() {
        const file log = file::open(path_, O_RDONLY);
        std::string text(static_cast<std::size_t>(log.status().st_size), '\0');
        if (!log.read_at(0, std::as_writable_bytes(std::span(text)))) fail_to("read", path_, EIO);
        std::istringstream lines(text);
        for (std::string line, name, checksum; std::getline(lines, line);) {
            if (std::istringstream(line) >> name >> checksum) checksums_[name].insert(checksum);
        }
    }

    std::filesystem::path path_;
    std::map<std::string, std::set<std::string>> checksums_;  // by name
};

inline std::string checkpoint_name(std::uint64_t step) {
    return "checkpoint-" + std::to_string(step) + ".safetensors";
}

/// The step in a checkpoint's file name, or nothing for any other name.
inline std::optional<std::uint64_t> step_of_checkpoint(const std::filesystem::path& path) {
    const std::string stem = path.stem();
    const auto step = parse_decimal(std::string_view(stem).substr(stem.find('-') + 1));
    return step && path.filename() == checkpoint_name(*step) ? step : std::nullopt;
}

/// The steps and paths of the files that are named as checkpoints, newest first. It takes no lock, so a
/// trainer may delete a file before the caller opens it.
inline std::vector<std::pair<std::uint64_t, std::filesystem::path>> checkpoints_in(
    const std::filesystem::path& folder) {
    std::vector<std::pair<std::uint64_t, std::filesystem::path>> found;
    for (const auto& path : list_folder(folder)) {
        const auto step = step_of_checkpoint(path);
        // A file that cannot be examined is listed, so that opening it reports why.
        std::error_code ignored;
        if (step && !is_directory(path, ignored)) found.emplace_back(*step, path);
    }
    std::sort(found.rbegin(), found.rend());
    return found;
}

/// An exclusive lock on the checkpoints in a folder. It is released with this object, or with its process.
class checkpoint_folder {
public:
    /// Creates the folder, and clears away what a killed writer left in it and two levels below.
    /// Throws `std::runtime_error` if another trainer holds the folder, in this process or any other.
    explicit checkpoint_folder(std::filesystem::path folder)
        : folder_(std::move(folder)),
          was_used_(::access((folder_ / lock_name).c_str(), F_OK) == 0),
          lock_(open_lock(folder_)) {
        if (!lock_.try_lock() && (errno == EWOULDBLOCK || !lease_.emplace(folder_).acquire())) fail_taken();
        remove_abandoned_temporaries(folder_, 2);
    }

    /// Whether a trainer has held the folder before.
    bool was_used() const { return was_used_; }

    /// Throws if the folder was held by a lease, and another trainer has taken that over.
    void check_held() const {
        if (lease_ && !lease_->is_held()) fail_taken();
    }

    std::filesystem::path path_of(std::uint64_t step) const { return folder_ / checkpoint_name(step); }

    /// Renames a file to a name that is never listed, overwritten or pruned, and returns that.
    std::filesystem::path set_aside(const std::filesystem::path& path,
                                    const std::string& suffix = ".damaged") const {
        std::filesystem::path aside = path.string() + suffix;
        for (int number = 2; exists(symlink_status(aside)); ++number) {
            aside = path.string() + suffix + '-' + std::to_string(number);
        }
        if (std::rename(path.c_str(), aside.c_str()) != 0) fail_to("set aside", path);
        sync_folder(folder_of(aside));
        return aside;
    }

    /// Deletes the checkpoints for which `is_ours` holds, except the newest `count` of them.
    void keep_newest(std::size_t count, std::predicate<const std::filesystem::path&> auto is_ours) const {
        for (std::size_t seen = 0; const auto& [step, path] : checkpoints_in(folder_)) {
            if (!is_ours(path) || ++seen <= count) continue;
            if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_to("delete", path);
        }
    }

private:
    static constexpr char lock_name[] = ".xloss-lock";

    /// The lock is on a file, since NFS locks only what is open for writing. The file is never deleted, or
    /// two trainers could each lock one of that name.
    static file open_lock(const std::filesystem::path& folder) {
        create_folder(folder);
        return file::open(folder / lock_name, O_RDWR | O_CREAT);
    }

    [[noreturn]] void fail_taken() const {
        fail<std::runtime_error>("another trainer is using ", folder_,
                                 ". Wait for it to end, or give this one a folder of its own");
    }

    std::filesystem::path folder_;
    bool was_used_;
    file lock_;
    std::optional<lease> lease_;  // where the file system has no locks
};

}  // namespace xloss::detail
