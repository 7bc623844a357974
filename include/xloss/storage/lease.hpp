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

/// Whether `text` starts with a number and a dash, and no process has that number.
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

    /// A file that is not renewed for `term` is a dead process's.
    explicit lease(const std::filesystem::path& folder,
                   std::chrono::milliseconds term = std::chrono::seconds(30))
        : term_(term), path_(create_in(folder)) {
        heartbeat_ = std::thread([this, released = released_.get_future()] {
            while (released.wait_for(term_ / beats_per_term) == std::future_status::timeout) {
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

    /// Whether no other contender is alive. It removes the files of the dead, and may wait a term to tell
    /// them.
    [[nodiscard]] bool acquire() const {
        for (const auto& other : entries_of(folder_of(path_))) {
            if (!other.filename().string().starts_with(prefix) || other.filename() == path_.filename())
                continue;
            if (is_alive(other)) return false;
            ::unlink(other.c_str());
        }
        return true;
    }

    /// False once another has taken over, as when this process was suspended for a term.
    bool is_held() const { return exists(path_); }

private:
    static constexpr int beats_per_term = 60;

    /// How the files of processes that share our process numbers start. Containers may share a host's name.
    static std::string local_prefix() {
        utsname host{};
        ::uname(&host);
        struct stat numbering {};
        ::stat("/proc/self/ns/pid", &numbering);
        return std::string(prefix) + host.nodename + '-' + std::to_string(numbering.st_ino) + '-';
    }

    static std::filesystem::path create_in(const std::filesystem::path& folder) {
        const auto now = std::chrono::system_clock::now().time_since_epoch().count();
        for (auto number = now;; ++number) {
            const auto path =
                folder / (local_prefix() + std::to_string(::getpid()) + '-' + std::to_string(number));
            if (file::try_open(path, O_WRONLY | O_CREAT | O_EXCL, path)) return path;
            if (errno != EEXIST) fail_to("lock", folder);
        }
    }

    /// It watches for a change of the time, since the clocks of two machines need not agree.
    bool is_alive(const std::filesystem::path& other) const {
        const std::string name = other.filename(), local = local_prefix();
        const auto renewed_at = [&] {
            file::try_open(other, O_RDONLY, other);  // which makes NFS fetch the time again
            std::error_code ignored;
            return last_write_time(other, ignored);
        };
        const auto first = renewed_at();
        for (int beat = 0; beat < beats_per_term; ++beat) {
            if (name.starts_with(local) && names_dead_process(name.substr(local.size()))) return false;
            if (const bool changed = renewed_at() != first; changed || !exists(other)) return exists(other);
            std::this_thread::sleep_for(term_ / beats_per_term);
        }
        return false;
    }

    std::chrono::milliseconds term_;
    std::filesystem::path path_;
    std::promise<void> released_;
    std::thread heartbeat_;
};

}  // namespace xloss::detail
