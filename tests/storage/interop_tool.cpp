// The storage layer as a command, for interop.py. It exits with 2 for a damaged file, and 1 for other errors.
//   sample PATH                                 writes a few tensors
//   copy FROM TO                                reads every tensor, and writes it again
//   events FOLDER FIRST|none [STEP VALUE]...    writes an event file with the curves "loss" and "négative"

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <xloss/storage/event_writer.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

#include "copy.hpp"
#include "files.hpp"

namespace {

void write_sample(const std::string& path) {
    const std::vector<float> weights{1, 2, 3, 4, 5, 6}, nothing;
    const std::vector<std::int64_t> step{-7};
    const std::vector<std::uint8_t> flags{1, 0, 255};
    const std::vector halves{xloss::float16(0.5F)};
    const std::vector tensors{files::tensor("wéights", {2, 3}, weights),
                              files::tensor("empty", {4, 0}, nothing), files::tensor("step", {}, step),
                              files::tensor("a/flags", {3}, flags), files::tensor("half", {1}, halves)};
    xloss::detail::write_safetensors(path, tensors, {{"note", "a \"quote\"\n"}});
}

void copy_tensors(const std::string& from, const std::string& to) {
    save_again(xloss::detail::safetensors_reader(from), to);
}

void write_events(const std::vector<std::string>& words) {
    xloss::detail::event_writer writer(words.at(1), xloss::detail::parse_decimal(words.at(2)));
    for (std::size_t i = 3; i < words.size(); i += 2) {
        const double value = std::stod(words.at(i + 1));
        writer.scalars(std::stoull(words[i]), {{"loss", value}, {"négative", -value}});
    }
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.at(0) == "sample") write_sample(words.at(1));
    if (words.at(0) == "copy") copy_tensors(words.at(1), words.at(2));
    if (words.at(0) == "events") write_events(words);
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const xloss::damaged_file*>(&error) ? 2 : 1;
}
