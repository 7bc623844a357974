#include <xloss/batch/stream.hpp>

#include <algorithm>
#include <vector>

#include <xloss/strategy/mirrored.hpp>

#include "../catch.hpp"

namespace {

using numbers = std::vector<std::size_t>;

/// The step sizes that each replica sees, reading up to 4 entries a step from a stream of its own.
std::vector<numbers> steps_until(numbers left, bool (*stop)(const xloss::stream_step&)) {
    std::vector<numbers> seen(left.size());
    xloss::strategy::mirrored(left.size()).run([&](auto& replica) {
        for (std::size_t& mine = left[replica.index()];;) {
            const std::size_t entries = std::min<std::size_t>(mine, 4);
            mine -= entries;
            const auto step = xloss::poll_stream(replica, entries);
            if (stop(step)) return;
            seen[replica.index()].push_back(step.entries);
        }
    });
    return seen;
}

}  // namespace

TEST_CASE("replicas agree on the end of a stream") {
    const auto ended = [](const xloss::stream_step& step) { return step.ended(); };
    CHECK(steps_until({13, 0, 6}, ended) == std::vector(3, numbers{8, 6, 4, 1}));
    CHECK(steps_until({0, 0}, ended) == std::vector(2, numbers{}));
    CHECK(steps_until({8}, ended) == std::vector(1, numbers{4, 4}));
}

TEST_CASE("replicas can stop when the first stream ends") {
    const auto any_empty = [](const xloss::stream_step& step) { return step.empty_replicas > 0; };
    CHECK(steps_until({13, 9, 6}, any_empty) == std::vector(3, numbers{12, 10}));
}
