#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include <xloss/storage/atomic_file.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/safetensors_reader.hpp>

namespace xloss::detail {

/// The safetensors files that a folder's trainers wrote, which alone they may replace or delete. It is a log
/// with a line for each: the name, and the checksum. A line is written before its file takes the name.
class manifest {
public:
    /// If the folder has no manifest, this starts one with the files that `adopted()` returns.
    manifest(const std::filesystem::path& folder, const auto& adopted) : path_(folder / ".xloss-manifest") {
        if (!exists(path_)) create(adopted());
        load();
    }

    /// Whether a file of this name was ever written.
    bool lists(const std::filesystem::path& path) const { return checksums_.contains(path.filename()); }

    /// Whether the file that now has this name is one that was written.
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

}  // namespace xloss::detail
