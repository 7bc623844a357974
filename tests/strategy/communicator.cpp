#include <xloss/strategy/communicator.hpp>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include <xloss/strategy/mirrored.hpp>

#include "allocations.hpp"
#include "catch.hpp"
#include "collectives.hpp"
#include "fake_framework.hpp"

using Catch::Contains;
using xloss::detail::communicator, xloss::detail::exact_accumulator, xloss::strategy::mirrored;

namespace {

using program = std::function<void(const communicator&)>;

void on_threads(std::size_t count, const program& step) { mirrored{count}.run(step); }
void on_framework(std::size_t count, const program& step) {
    fake_framework<xloss::strategy::summed>(count).launch(step);
}

}  // namespace

TEST_CASE("every collective is right on one device, on threads and under a framework") {
    for (unsigned seed = 0; seed < 24; ++seed) {
        CAPTURE(seed);
        CHECK(collectives_check::failures(xloss::detail::single_device, seed).empty());
        for (const auto run : {on_threads, on_framework}) {
            // 33 threads share one fold.
            std::vector<std::string> failures(seed == 2 && run == on_threads ? 33 : 1 + seed % 5);
            run(failures.size(), [&](const communicator& replica) {
                failures[replica.index()] = collectives_check::failures(replica, seed);
            });
            CHECK(failures == std::vector<std::string>(failures.size()));
        }
    }
}

TEST_CASE("replicas that disagree about a collective throw before any buffer is written") {
    const auto run = GENERATE(on_threads, on_framework);
    std::vector buffers{std::vector(600, 0), std::vector(600, 1), std::vector(600, 2)};
    const auto before = buffers;
    const auto refuses = [&](const char* words, void (*step)(const communicator&, std::span<int>, bool)) {
        CHECK_THROWS_WITH(run(3, [&](auto& r) { step(r, buffers[r.index()], r.index() == 1); }),
                          Contains(words));
    };
    using offsets = std::vector<std::size_t>;
    refuses("broadcast of another type or size", [](auto& r, auto b, bool odd) { r.broadcast(b, odd); });
    refuses("broadcast of another type or size",
            [](auto& r, auto b, bool odd) { r.broadcast(b.subspan(odd)); });
    refuses("all_gather of another type or size", [](auto& r, auto b, bool odd) {
        r.all_gather(b, offsets{0, odd, 9, 600});
    });
    refuses("1 is in reduce_scatter", [](auto& r, auto b, bool odd) {
        odd ? r.reduce_scatter(b, offsets{0, 1, 9, 600}) : r.all_gather(b, offsets{0, 1, 9, 600});
    });
    refuses("an exact sum of another type or size", [](auto& r, auto, bool odd) {
        std::vector<exact_accumulator> sums(odd ? 1 : 1000);
        r.sum_exactly(std::span(sums));
    });
    refuses("no replica 3 among 3", [](auto& r, auto b, bool) { r.broadcast(b, 3); });
    refuses("need 4 offsets", [](auto& r, auto b, bool) { r.all_gather(b, offsets{0, 600}); });
    refuses("rise from 0 to 600", [](auto& r, auto b, bool) { r.reduce_scatter(b, offsets{0, 9, 1, 600}); });
    refuses("rise from 0 to 600", [](auto& r, auto b, bool) { r.all_gather(b, offsets{0, 1, 9, 601}); });
    CHECK(buffers == before);
}

TEST_CASE("an exception in the addition of a large value comes out of run") {
    struct large {
        std::array<char, 5000> bytes{};
        void operator+=(const large&) { throw std::range_error("the cause"); }
    };
    CHECK_THROWS_WITH(on_threads(3, [](auto& replica) { replica.sum(large{}); }), "the cause");
}

TEST_CASE("an exact sum sends only the digits in use") {
    fake_framework<xloss::strategy::summed> framework(2);
    framework.launch([](const communicator& replica) {
        std::vector<exact_accumulator> sums(1024);
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i].add(std::ldexp(1.1, static_cast<int>(i) - 500));
        replica.sum_exactly(std::span(sums));
    });
    // An accumulator has a window of 3 bytes and 4 digits of 8. All are sent once, and a rank's half again.
    CHECK(framework.callbacks() == (1 + 3 + 2) + (1 + 32 + 16));
}

TEST_CASE("collectives allocate nothing once they have run") {
    mirrored replicas{3};
    std::vector sums(3, std::vector<exact_accumulator>(500));
    const auto step = [&](const communicator& replica) {
        std::array<float, 900> buffer{};
        const std::array<std::size_t, 4> offsets{0, 1, 400, 900};
        for (exact_accumulator& each : sums[replica.index()]) (each = {}).add(1);
        replica.sum_exactly(std::span(sums[replica.index()]));
        replica.broadcast(std::span(buffer), 2);
        replica.all_gather(std::span<float>(buffer), offsets);
        replica.reduce_scatter(std::span<float>(buffer), offsets);
    };
    replicas.run(step);
    const std::size_t before = allocations();
    replicas.run(step);
    const std::size_t after = allocations();
    CHECK(after == before);
}
