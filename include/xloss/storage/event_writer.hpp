#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <boost/crc.hpp>
#include <protozero/pbf_writer.hpp>

#include <xloss/storage/decimal.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/utf8.hpp>

// The records of a TensorBoard event file. The field numbers are those of its event.proto and summary.proto.
namespace xloss::detail::events {

enum event_field : std::uint32_t { wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7 };
enum summary_field : std::uint32_t { value = 1 };
enum value_field : std::uint32_t { tag = 1, simple_value = 2 };
enum session_log_field : std::uint32_t { status = 1 };
inline constexpr std::int32_t status_start = 1;

inline double seconds_since_epoch() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The bytes, and then their CRC-32C, masked as the TFRecord format prescribes.
inline std::string with_crc(std::string_view bytes) {
    boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
    crc.process_bytes(bytes.data(), bytes.size());
    const std::uint32_t masked = std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
    return std::string(bytes).append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

/// The TFRecord of an event that happens now, with the fields that `fill` adds.
std::string record(std::uint64_t at_step, auto fill) {
    std::string bytes;
    protozero::pbf_writer event(bytes);
    event.add_double(wall_time, seconds_since_epoch());
    event.add_int64(step, static_cast<std::int64_t>(at_step));
    fill(event);
    const std::uint64_t length = bytes.size();
    return with_crc({reinterpret_cast<const char*>(&length), sizeof length}) + with_crc(bytes);
}

inline std::string version_record() {
    return record(0, [](auto& event) { event.add_string(file_version, "brain.Event:2"); });
}

inline std::string start_record(std::uint64_t first_step) {
    return record(first_step, [](auto& event) {
        protozero::pbf_writer(event, session_log).add_enum(status, status_start);
    });
}

inline std::string scalars_record(std::uint64_t at_step, const std::map<std::string, double>& values) {
    return record(at_step, [&](auto& event) {
        protozero::pbf_writer all(event, summary);
        for (const auto& [name, number] : values) {
            check_utf8("the summary name", name);
            protozero::pbf_writer one(all, value);
            one.add_string(tag, name);
            one.add_float(simple_value, static_cast<float>(number));
        }
    });
}

}  // namespace xloss::detail::events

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
            ::unlink(file_.path().c_str());  // otherwise each try on a full disk would leave an empty file
            throw;
        }
    }

    /// Adds a point to each named curve, rounded to float. They survive the process once this returns.
    void scalars(std::uint64_t step, const std::map<std::string, double>& values) {
        if (!values.empty()) append(events::scalars_record(step, values));
    }

    /// Makes the points so far durable.
    void sync() const {
        file_.sync();
        sync_folder(folder_of(file_.path()));
    }

private:
    /// Readers sort the files by name, so the time in the new name exceeds all others, whatever the clock.
    static file create_last_in(const std::filesystem::path& folder) {
        const std::string prefix = "events.out.tfevents.";
        constexpr std::size_t digits = 10;
        constexpr std::uint64_t first_with_all_digits = 1'000'000'000;

        create_folder(folder);
        auto time =
            std::max(first_with_all_digits, static_cast<std::uint64_t>(events::seconds_since_epoch()));
        for (const auto& path : list_folder(folder)) {
            const std::string name = path.filename();
            if (!name.starts_with(prefix)) continue;
            time = std::max(time, parse_decimal(name.substr(prefix.size(), digits)).value_or(0) + 1);
        }
        for (;; ++time) {
            const auto path = folder / (prefix + std::to_string(time) + ".xloss");
            if (auto created = file::try_create(path, path)) return std::move(*created);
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
