#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <boost/crc.hpp>
#include <protozero/pbf_writer.hpp>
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

/// The bytes, and then their masked CRC-32C.
inline std::string with_crc(std::string_view bytes) {
    boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
    crc.process_bytes(bytes.data(), bytes.size());
    const std::uint32_t masked = std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
    return std::string(bytes).append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

/// The record of an event that happens now, with the fields that `fill` adds.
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
