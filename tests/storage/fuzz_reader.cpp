// A libFuzzer target, run by tests/storage/fuzz. Any file is refused with an error that names it, or else
// can be read in full, written again and read back the same.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

#include "../temporary_folder.hpp"
#include "copy.hpp"
#include "files.hpp"

namespace {

using xloss::detail::safetensors_reader;

void copy(const safetensors_reader& reader, const std::filesystem::path& path) {
    save_again(reader, path);
    if (safetensors_reader(path).tensors() != reader.tensors()) std::abort();
}

void try_file(const std::string& bytes) {
    static const temporary_folder folder;
    const auto path = folder.path() / "input";
    files::put(path, bytes);
    try {
        copy(safetensors_reader(path), folder.path() / "copy");
    } catch (const std::runtime_error& error) {
        if (std::string(error.what()).find(path.string()) == std::string::npos) throw;
    }
}

}  // namespace

/// The input is the header, a zero byte and the data. Mutations would seldom keep a length in step.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
    std::string bytes(input, input + size);
    const std::uint64_t length = bytes.find('\0');
    if (length != bytes.npos) {
        bytes.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
    }
    try_file(bytes);
    return 0;
}
