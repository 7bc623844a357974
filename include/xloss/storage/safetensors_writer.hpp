#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>
#include <xloss/storage/atomic_file.hpp>
#include <xloss/storage/safetensors_format.hpp>
#include <xloss/storage/utf8.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {
namespace safetensors {

struct placed_tensor {
    const stored_tensor* tensor;
    std::uint64_t offset = 0;  // from the end of the header
};

using tensor_places = std::map<std::string_view, placed_tensor>;

inline void check_writable(const stored_tensor& tensor) {
    const auto& [name, type, shape] = tensor.header;
    check_utf8("the tensor name", name);
    if (name == metadata_key) fail("safetensors reserves the name ", excerpt(name), "; rename that tensor");
    if (shape.size() > max_axes) {
        fail("tensor ", excerpt(name), " has ", shape.size(), " axes, and the limit is ", max_axes);
    }
    if (byte_count(tensor.header) != tensor.bytes.size()) {
        fail("tensor ", excerpt(name), " has ", tensor.bytes.size(), " bytes, which is not the size of ",
             describe(tensor.header));
    }
}

/// The widest elements go first, so that each tensor is aligned if the file is memory-mapped.
inline tensor_places place(std::span<const stored_tensor> tensors) {
    tensor_places result;
    for (const stored_tensor& tensor : tensors) {
        check_writable(tensor);
        if (!result.emplace(tensor.header.name, placed_tensor{&tensor}).second) {
            fail("two tensors are named ", excerpt(tensor.header.name), "; each needs a name of its own");
        }
    }
    std::uint64_t end = 0;
    for (std::size_t width = 8; width > 0; width /= 2) {
        for (auto& [name, placed] : result) {
            if (size_of(placed.tensor->header.type) != width) continue;
            placed.offset = end;
            end += placed.tensor->bytes.size();
        }
    }
    return result;
}

/// All that comes before the data: the length of the JSON, and the JSON, padded to a multiple of 8 bytes.
inline std::string preamble(const tensor_places& tensors, const metadata& meta) {
    nlohmann::json header{{metadata_key, meta}};
    for (const auto& [name, placed] : tensors) {
        const auto& [tensor, bytes, reorder] = *placed.tensor;
        header[tensor.name] = {{"dtype", name_of(tensor.type)},
                               {"shape", tensor.shape},
                               {"data_offsets", {placed.offset, placed.offset + bytes.size()}}};
    }
    std::string text = header.dump();
    text.pop_back();
    text += signature;
    const std::uint64_t length = (text.size() + 7) / 8 * 8;
    if (length > max_header_bytes) {
        fail("the names and shapes of ", tensors.size(), " tensors, with the metadata, take ", length,
             " bytes of a safetensors header, and the limit is ", max_header_bytes,
             "; use fewer tensors, or shorter names");
    }
    text.resize(length, ' ');
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace safetensors

/// Writes a safetensors file atomically and durably, and creates its folder. It sets the format and the
/// checksum in the metadata. The same tensors, in any order, and the same metadata give the same bytes.
/// Throws `std::invalid_argument` before it touches the disk if they cannot be stored, and
/// `std::system_error` if the disk fails. Then any older file of that name is as it was.
/// `before_commit` is given the checksum just before the file takes its name.
inline void write_safetensors(const std::filesystem::path& path, std::span<const stored_tensor> tensors,
                              metadata meta,
                              const std::function<void(const std::string&)>& before_commit = {}) {
    using safetensors::checksum_key, safetensors::piece_bytes, safetensors::preamble;
    constexpr std::size_t sync_every_bytes = std::size_t{8} << 20;

    const auto layout = safetensors::place(tensors);
    for (const auto& [key, value] : meta) {
        check_utf8("the metadata key", key);
        check_utf8("the metadata value", value);
    }
    meta[safetensors::format_key] = std::to_string(safetensors::format);
    safetensors::checksum sum(meta);
    meta[checksum_key] = sum.text();  // a placeholder of the final length
    const std::uint64_t data_start = preamble(layout, meta).size();

    atomic_file output(path);
    std::size_t unsynced = 0;
    std::vector<std::byte> reordered;
    for (const auto& [name, placed] : layout) {
        const auto& [header, bytes, reorder] = *placed.tensor;
        sum.begin(header);
        for (std::size_t done = 0; done < bytes.size(); done += piece_bytes) {
            auto piece = bytes.subspan(done, std::min(piece_bytes, bytes.size() - done));
            if (reorder) {
                reordered.resize(piece.size());
                reorder(done, reordered);
                piece = reordered;
            }
            sum.add(piece);
            output.contents().write_at(data_start + placed.offset + done, piece);
            // Early write-back overlaps the disk with the checksum.
            if ((unsynced += piece.size()) >= sync_every_bytes) {
                output.contents().start_sync();
                unsynced = 0;
            }
        }
    }
    meta[checksum_key] = sum.text();
    const std::string start = preamble(layout, meta);
    output.contents().write_at(0, std::as_bytes(std::span(start)));
    if (before_commit) before_commit(sum.text());
    output.commit();
}

}  // namespace xloss::detail
