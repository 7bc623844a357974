#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <xloss/storage/decimal.hpp>
#include <xloss/storage/event_record.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/folder.hpp>

namespace xloss::detail {

/// Writes a new TensorBoard event file, which is read after those already in its folder. A running
/// TensorBoard may never go back to an older file, so keep to one writer a folder at a time.
/// A failure of the disk throws `std::system_error`, and the writer stays usable.
class event_writer {
public:
    /// Creates the folder. With a `first_step`, the older files' points from that step on are dropped.
    event_writer(const std::filesystem::path& folder, std::optional<std::uint64_t> first_step)
        : file_(create_last_in(folder)) {
        std::string records = events::version_record();
        // TensorBoard ignores the first start that it meets, and the older files may hold none.
        if (first_step) records += events::start_record(*first_step) + events::start_record(*first_step);
        try {
            append(records);
        } catch (const std::system_error&) {
            ::unlink(file_.path().c_str());  // or each try on a full disk would leave an empty file
            throw;
        }
    }

    /// Adds a point to each named curve, rounded to float. They survive the process once this returns.
    void scalars(std::uint64_t step, const std::map<std::string, double>& values) {
        if (!values.empty()) append(events::scalars_record(step, values));
    }

    /// Makes the points so far survive a power cut.
    void sync() const {
        file_.sync();
        sync_folder(folder_of(file_.path()));
    }

private:
    /// Readers go by name. So the time in the name is later than any in the folder, whatever the clock says.
    static file create_last_in(const std::filesystem::path& folder) {
        const std::string prefix = "events.out.tfevents.";
        constexpr std::size_t digits = 10;
        constexpr std::uint64_t first_with_all_digits = 1'000'000'000;

        create_folder(folder);
        auto time =
            std::max(first_with_all_digits, static_cast<std::uint64_t>(events::seconds_since_epoch()));
        for (const auto& path : entries_of(folder)) {
            const std::string name = path.filename();
            if (!name.starts_with(prefix)) continue;
            time = std::max(time, parse_decimal(name.substr(prefix.size(), digits)).value_or(0) + 1);
        }
        for (;; ++time) {
            const auto path = folder / (prefix + std::to_string(time) + ".xloss");
            auto created = file::try_open(path, O_WRONLY | O_CREAT | O_EXCL, path);
            if (created) return std::move(*created);
            if (errno != EEXIST) fail_to("write", path);
        }
    }

    /// Readers stop at a torn record, so after a failure the next one is written over it.
    void append(const std::string& records) {
        file_.write_at(size_, std::as_bytes(std::span(records)));
        size_ += records.size();
    }

    file file_;
    std::uint64_t size_ = 0;
};

}  // namespace xloss::detail
