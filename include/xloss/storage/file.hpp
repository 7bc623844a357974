#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace xloss::detail {

static_assert(std::endian::native == std::endian::little,
              "xloss writes numbers to files as they lie in memory, and the formats are little-endian");

/// Throws a `std::system_error` that reads: xloss: cannot ACTION "PATH": CAUSE.
[[noreturn]] inline void fail_to(const char* action, const std::filesystem::path& path, int cause = errno) {
    throw std::system_error(cause, std::generic_category(),
                            std::string("xloss: cannot ") + action + " \"" + path.string() + '"');
}

/// Repeats a system call for as long as it fails with EINTR.
auto retry_on_eintr(auto call) {
    for (;;) {
        const auto result = call();
        if (result != -1 || errno != EINTR) return result;
    }
}

/// An open file descriptor, with O_CLOEXEC. Failures throw a `std::system_error` that names the path.
class file {
public:
    /// Returns nothing if `open` fails, and then `errno` says why. Later errors name the file `shown_as`.
    static std::optional<file> try_open(const std::filesystem::path& path, int flags,
                                        const std::filesystem::path& shown_as) {
        file result(shown_as);
        result.descriptor_ = retry_on_eintr([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
        if (result.descriptor_ < 0) return std::nullopt;
        return result;
    }

    static file open(const std::filesystem::path& path, int flags) {
        auto result = try_open(path, flags, path);
        if (!result) fail_to("open", path);
        return std::move(*result);
    }

    /// Creates a file for writing, or returns nothing if the name is taken.
    static std::optional<file> try_create(const std::filesystem::path& path,
                                          const std::filesystem::path& shown_as) {
        auto result = try_open(path, O_WRONLY | O_CREAT | O_EXCL, shown_as);
        if (!result && errno != EEXIST) fail_to("write", shown_as);
        return result;
    }

    file(file&& other) noexcept
        : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
    file& operator=(file other) noexcept {
        path_.swap(other.path_);
        std::swap(descriptor_, other.descriptor_);
        return *this;
    }
    ~file() {
        if (descriptor_ >= 0) ::close(descriptor_);
    }

    const std::filesystem::path& path() const { return path_; }

    struct stat status() const {
        struct stat result {};
        if (::fstat(descriptor_, &result) != 0) fail_to("read", path_);
        return result;
    }

    /// Returns false if the file ends before `into` is full.
    [[nodiscard]] bool read_at(std::uint64_t offset, std::span<std::byte> into) const {
        while (!into.empty()) {
            const auto count = retry_on_eintr(
                [&] { return ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset)); });
            if (count < 0) fail_to("read", path_);
            if (count == 0) return false;
            offset += static_cast<std::size_t>(count);
            into = into.subspan(static_cast<std::size_t>(count));
        }
        return true;
    }

    void write_at(std::uint64_t offset, std::span<const std::byte> bytes) const {
        while (!bytes.empty()) {
            const auto count = retry_on_eintr([&] {
                return ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
            });
            if (count < 0) fail_to("write", path_);
            offset += static_cast<std::size_t>(count);
            bytes = bytes.subspan(static_cast<std::size_t>(count));
        }
    }

    /// On Linux, starts write-back without waiting for it. A later `sync` reports any failure.
    void start_sync() const {
#ifdef __linux__
        ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    }

    void sync() const {
#ifdef F_FULLFSYNC
        // On macOS `fsync` leaves the data in the drive's cache.
        if (::fcntl(descriptor_, F_FULLFSYNC) == 0) return;
#endif
        // EINVAL says that there is nothing to sync, as with folders on some network file systems.
        if (retry_on_eintr([&] { return ::fsync(descriptor_); }) != 0 && errno != EINVAL) {
            fail_to("sync", path_);
        }
    }

    /// Takes the exclusive lock, until the file is closed. If it cannot, `errno` says why: EWOULDBLOCK if
    /// the lock is held through another `file`, in any process, and anything else if the file system has no
    /// locks.
    [[nodiscard]] bool try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

private:
    explicit file(std::filesystem::path path) : path_(std::move(path)) {}

    std::filesystem::path path_;
    int descriptor_ = -1;
};

/// The folder that holds `path`, which is "." for a bare name.
inline std::filesystem::path folder_of(const std::filesystem::path& path) {
    return path.has_parent_path() ? path.parent_path() : ".";
}

/// Makes a folder's entries durable, which an `fsync` of the files themselves does not.
inline void sync_folder(const std::filesystem::path& folder) {
    file::open(folder, O_RDONLY | O_DIRECTORY).sync();
}

/// Creates a folder and any parents that it lacks, durably.
inline void create_folder(const std::filesystem::path& folder) {
    std::error_code ignored;
    if (std::filesystem::is_directory(folder, ignored)) return;
    const auto parent = folder_of(folder);
    if (parent != folder) create_folder(parent);
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_to("create the folder", folder);
    if (!std::filesystem::is_directory(folder, ignored)) fail_to("create the folder", folder, ENOTDIR);
    sync_folder(parent);
}

/// The paths in a folder, in no order. A folder that does not exist counts as empty.
inline std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
        entries.push_back(at->path());
    }
    if (error && error.value() != ENOENT) fail_to("list", folder, error.value());
    return entries;
}

}  // namespace xloss::detail
