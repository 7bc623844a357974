#pragma once

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <future>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#include <xloss/storage/decimal.hpp>
#include <xloss/storage/file.hpp>

namespace xloss::detail {

/// Whether `text` starts with a number and a dash, and no process has that ID.
inline bool names_dead_process(std::string_view text) {
    const auto id = parse_decimal(text.substr(0, text.find('-')));
    return id && ::kill(static_cast<pid_t>(*id), 0) != 0 && errno == ESRCH;
}

/// A lock on a folder for file systems that have no `flock`. Each contender creates a file, and a thread
/// renews that file's time as a heartbeat. A contender wins if it then finds no other live file. Two that
/// start together may both lose, but cannot both win.
class lease {
public:
    static constexpr std::string_view prefix = ".xloss-lease-";

    /// A contender whose file is not renewed within `timeout` counts as dead.
    explicit lease(const std::filesystem::path& folder,
                   std::chrono::milliseconds timeout = std::chrono::seconds(30))
        : timeout_(timeout), path_(create_in(folder)) {
        heartbeat_ = std::thread([this, released = released_.get_future()] {
            while (released.wait_for(timeout_ / beats_per_timeout) == std::future_status::timeout) {
                std::error_code ignored;
                last_write_time(path_, std::filesystem::file_time_type::clock::now(), ignored);
            }
        });
    }

    ~lease() {
        released_.set_value();
        heartbeat_.join();
        ::unlink(path_.c_str());
    }

    /// Whether no other contender is alive. It removes dead contenders' files, and may wait for the
    /// timeout to be sure of one.
    [[nodiscard]] bool acquire() const {
        for (const auto& other : list_folder(folder_of(path_))) {
            if (!other.filename().string().starts_with(prefix) || other.filename() == path_.filename())
                continue;
            if (is_alive(other)) return false;
            ::unlink(other.c_str());
        }
        return true;
    }

    /// Whether no other contender has taken over, as one may if this process is suspended for the timeout.
    bool is_held() const { return exists(path_); }

private:
    static constexpr int beats_per_timeout = 60;

    /// The prefix of the leases of this host and PID namespace. Containers may share a host name.
    static std::string local_prefix() {
        utsname host{};
        ::uname(&host);
        struct stat pid_namespace {};
        ::stat("/proc/self/ns/pid", &pid_namespace);
        return std::string(prefix) + host.nodename + '-' + std::to_string(pid_namespace.st_ino) + '-';
    }

    static std::filesystem::path create_in(const std::filesystem::path& folder) {
        const auto now = std::chrono::system_clock::now().time_since_epoch().count();
        for (auto number = now;; ++number) {
            const auto path =
                folder / (local_prefix() + std::to_string(::getpid()) + '-' + std::to_string(number));
            if (file::try_create(path, path)) return path;
        }
    }

    /// It waits for the file's time to change, since it cannot compare that with this machine's clock.
    bool is_alive(const std::filesystem::path& other) const {
        const std::string name = other.filename(), local = local_prefix();
        const auto renewed_at = [&] {
            file::try_open(other, O_RDONLY, other);  // an open refreshes NFS's attribute cache
            std::error_code ignored;
            return last_write_time(other, ignored);
        };
        const auto first = renewed_at();
        for (int beat = 0; beat < beats_per_timeout; ++beat) {
            if (name.starts_with(local) && names_dead_process(name.substr(local.size()))) return false;
            if (const bool changed = renewed_at() != first; changed || !exists(other)) return exists(other);
            std::this_thread::sleep_for(timeout_ / beats_per_timeout);
        }
        return false;
    }

    std::chrono::milliseconds timeout_;
    std::filesystem::path path_;
    std::promise<void> released_;
    std::thread heartbeat_;
};

}  // namespace xloss::detail
