// Times saving 1 GB as a checkpoint against a plain write and fsync, in the temporary folder (TMPDIR).

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

#include "../tests/temporary_folder.hpp"
#include "turns.hpp"

namespace {

constexpr std::size_t total_bytes = 1'000'000'000;

double peak_megabytes() {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void write_and_sync(const std::filesystem::path& path, std::span<const std::byte> bytes) {
    const auto output = xloss::detail::file::open(path, O_WRONLY | O_CREAT | O_EXCL);
    output.write_at(0, bytes);
    output.sync();
}

/// The argument is the number of tensors. A disk's best time is a fluke, so this gives medians.
void save(benchmark::State& state) {
    std::vector<std::uint64_t> noise(total_bytes / 8);
    std::generate(noise.begin(), noise.end(), std::mt19937_64(1));
    const auto bytes = std::as_bytes(std::span(noise));
    const std::size_t each = total_bytes / static_cast<std::size_t>(state.range(0));
    std::vector<xloss::detail::stored_tensor> tensors;
    for (std::size_t at = 0; at < total_bytes; at += each) {
        tensors.push_back(
            {{std::to_string(at), xloss::detail::dtype::f32, {each / 4}}, bytes.subspan(at, each)});
    }

    const temporary_folder folder;
    const auto path = folder.path() / "checkpoint";
    const auto seconds = [](auto work) { return turns::microseconds(1, work) / 1e6; };
    const auto discard = [&] {
        std::filesystem::remove(path);
        xloss::detail::sync_folder(folder.path());
    };
    const double peak_before = peak_megabytes();
    std::vector<double> plain, saved, checked;
    for (auto _ : state) {
        plain.push_back(seconds([&] { write_and_sync(path, bytes); }));
        discard();
        saved.push_back(seconds([&] { write_safetensors(path, tensors, {}); }));
        checked.push_back(seconds([&] { const xloss::detail::safetensors_reader reader(path); }));
        discard();
        state.SetIterationTime(saved.back());
    }
    state.counters = {{"save_s", median(saved)},
                      {"plain_s", median(plain)},
                      {"ratio", median(saved) / median(plain)},
                      {"check_s", median(checked)},
                      {"extra_MB", peak_megabytes() - peak_before}};
}

}  // namespace

int main(int argc, char** argv) {
    benchmark::RegisterBenchmark("save_1GB", save)
        ->ArgName("tensors")
        ->Arg(1)
        ->Arg(1000)
        ->Iterations(9)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
