// Times two mirrored replicas against one thread.

#include "replicas.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <random>
#include <thread>
#include <vector>

#include <boost/align/aligned_allocator.hpp>
#include <xloss/xloss.hpp>

namespace {

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::strategy::mirrored;
using buffer = std::vector<float, boost::alignment::aligned_allocator<float, 64>>;

constexpr auto crossentropy = xl::sparse_categorical_crossentropy(label, logits);
constexpr auto local = xl::make_loss(crossentropy);
constexpr auto shared = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(crossentropy);

/// Steps with gradient and `reduce`, against one-device calls. Entering and leaving `run` is timed too.
/// The arguments are the rows, the classes, the steps in each run, and whether a plan gives the divisor.
void step(benchmark::State& state) {
    const auto rows = static_cast<std::size_t>(state.range(0)),
               classes = static_cast<std::size_t>(state.range(1));
    const auto steps = static_cast<int>(state.range(2));
    const bool has_plan = state.range(3) != 0;
    buffer scores(rows * classes), gradient(rows * classes);
    std::vector<std::int64_t> y(rows);
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::generate(scores.begin(), scores.end(), [&] { return normal(random); });
    std::generate(y.begin(), y.end(), [&] { return random() % classes; });
    const xl::view<float> x{scores.data(), {rows, classes}}, g{gradient.data(), {rows, classes}};
    const xl::step_size size = xl::batch_plan(rows, xl::global_batch_size(rows))[0].size();

    mirrored two{2};
    double found = 0, expected = 1;
    const auto replica_steps = [&](auto& replica) {
        const auto mine = replica.shard(rows);
        const auto call = [&](auto... divisor) {
            return replica.reduce(shared(replica, label = mine.of(y), logits = mine.of(x),
                                         grad(logits) = mine.of(g), divisor...));
        };
        double value = 0;
        for (int i = 0; i < steps; ++i) value = has_plan ? call(xl::planned = size) : call();
        if (replica.index() == 0) found = value;
    };
    const auto local_steps = [&] {
        for (int i = 0; i < steps; ++i) expected = local(label = y, logits = x, grad(logits) = g);
    };
    replicas::compare(
        state, rows < 1000 ? 100 / steps : 4, [&] { two.run(replica_steps); }, local_steps);
    if (found != expected) state.SkipWithError("the results differ");
}

/// With a constant size and no aliasing, this is vectorised at -O2.
[[gnu::noinline]] void streaming_add(float* __restrict total, const float* __restrict term) {
    for (std::size_t i = 0; i < replicas::gradient_size; ++i) total[i] += term[i];
}

void all_reduce(benchmark::State& state) {
    std::array buffers{buffer(replicas::gradient_size), buffer(replicas::gradient_size)};
    mirrored two{2};
    replicas::compare(
        state, 1, [&] { two.run([&](auto& replica) { replica.all_reduce(buffers[replica.index()]); }); },
        [&] { streaming_add(buffers[0].data(), buffers[1].data()); });
}

/// The time for one core to see another's write, which bounds every collective from below.
void core_to_core(benchmark::State& state) {
    constexpr std::size_t passes = 200;
    mirrored two{2};
    double best = 1e9;
    for (auto _ : state) {
        alignas(128) std::atomic<std::size_t> ball = 0;
        const auto rally = [&](auto& replica) {
            for (std::size_t turn = replica.index(); turn < passes; turn += 2) {
                for (int looks = 1; ball != turn; ++looks) {
                    if (looks % 4096 == 0) std::this_thread::yield();
                }
                ball.store(turn + 1, std::memory_order_release);
            }
        };
        const double time = replicas::microseconds(1, [&] { two.run(rally); }) / passes;
        state.SetIterationTime(time / 1e6);
        best = std::min(best, time);
    }
    state.counters = {{"best_us", best}};
}

}  // namespace

int main(int argc, char** argv) {
    replicas::add("core_to_core", 200, core_to_core);
    replicas::add("small_step/one_device", 500, step)
        ->ArgNames({"rows", "classes", "steps", "planned"})
        ->ArgsProduct({{64}, {104}, {1, 100}, {0, 1}});
    replicas::add("large_step/one_device", 50, step)->Args({4096, 1000, 1, 0});
    replicas::add("all_reduce_64MB/streaming_add", 50, all_reduce);
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
