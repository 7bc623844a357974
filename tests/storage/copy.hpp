#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

/// Reads every tensor of a file, and writes them to another with the same metadata.
inline void save_again(const xloss::detail::safetensors_reader& reader, const std::filesystem::path& to) {
    std::vector<std::vector<std::byte>> buffers;
    std::vector<xloss::detail::stored_tensor> tensors;
    for (const auto& header : reader.tensors()) {
        reader.read(header.name, buffers.emplace_back(byte_count(header).value()));
        tensors.push_back({header, buffers.back()});
    }
    write_safetensors(to, tensors, reader.meta());
}
