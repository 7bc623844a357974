#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <xloss/storage/safetensors_format.hpp>

namespace files {

inline std::string contents(const std::filesystem::path& path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
}

inline void put(const std::filesystem::path& path, const std::string& bytes) {
    std::filesystem::remove(path);  // ext4 would flush a file that is truncated and written again
    std::ofstream(path, std::ios::binary) << bytes;
}

using names = std::set<std::string>;

inline names names_in(const std::filesystem::path& folder) {
    names found;
    for (const auto& entry : std::filesystem::directory_iterator(folder))
        found.insert(entry.path().filename());
    return found;
}

template <class T>
xloss::detail::stored_tensor tensor(std::string name, std::vector<std::size_t> shape,
                                    const std::vector<T>& values) {
    return {{std::move(name), xloss::detail::dtype_of<T>, std::move(shape)},
            std::as_bytes(std::span(values))};
}

/// While this lives, no file can grow past `bytes`.
class full_disk {
public:
    explicit full_disk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
        ::getrlimit(RLIMIT_FSIZE, &limit_);
        const rlimit lower{bytes, limit_.rlim_max};
        ::setrlimit(RLIMIT_FSIZE, &lower);
    }
    full_disk(const full_disk&) = delete;
    ~full_disk() {
        ::setrlimit(RLIMIT_FSIZE, &limit_);
        std::signal(SIGXFSZ, handler_);
    }

private:
    void (*handler_)(int);
    rlimit limit_{};
};

/// What `work` throws on a full disk. Catch2 must not run meanwhile, since its output may be a file.
std::string error_on_full_disk(rlim_t bytes, auto work) {
    try {
        const full_disk limit(bytes);
        work();
    } catch (const std::system_error& error) {
        return error.what();
    }
    return "no error";
}

/// A process that gets SIGKILL when this goes out of scope. The constructor returns once the process has
/// called `ready`, the argument of `work`.
class doomed_process {
public:
    explicit doomed_process(auto work) {
        int ends[2];
        if (::pipe(ends) != 0 || (id_ = ::fork()) < 0) throw std::runtime_error("cannot start a process");
        if (id_ == 0) {
            ::alarm(60);  // in case the parent dies first
            try {
                work([&] { static_cast<void>(!::write(ends[1], "!", 1)); });
            } catch (...) {
            }
            ::_exit(1);
        }
        ::close(ends[1]);
        char signal = 0;
        const bool is_ready = ::read(ends[0], &signal, 1) == 1;
        ::close(ends[0]);
        if (!is_ready) throw std::runtime_error("the process ended before it was ready");
    }
    doomed_process(const doomed_process&) = delete;
    ~doomed_process() {
        ::kill(id_, SIGKILL);
        ::waitpid(id_, nullptr, 0);
    }

private:
    pid_t id_ = 0;
};

}  // namespace files
