#include <atomic>
#include <vector>

#include "catch.hpp"
#include "fake_framework.hpp"
#include "scenario.hpp"

namespace xl = xloss;
using xl::strategy::averaged, xl::strategy::summed;

TEST_CASE("every strategy gives the one-device answer, however a step is dealt and cut") {
    for (unsigned seed = 0; seed < 48; ++seed) {
        const std::size_t count = 1 + seed % 16;
        const scenario step(seed, count);
        std::atomic<std::size_t> right = 0;
        const auto check = [&](auto& replica) { right += step.holds_on(replica); };
        xl::strategy::mirrored{count}.run(check);
        fake_framework<summed>(count).launch(check);
        fake_framework<averaged>(count).launch(check);
        CAPTURE(seed);
        CHECK(right == 3 * count);
    }
}

TEST_CASE("a planned step needs no collective for its divisor, unless a mask bears on it") {
    using namespace xl::reduction;
    const xl::batch_step last = xl::batch_plan(12753, xl::global_batch_size{64})[199];
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, xl::strategy::external<summed>>(mean(xl::pred));
    fake_framework<summed> framework(8);
    std::vector<double> found(framework.size());
    const auto callbacks_of = [&](auto share_of) {
        const std::size_t before = framework.callbacks();
        framework.launch([&](auto& replica) {
            // Each entry is a row of two elements, which hold the number of its example.
            const xl::batch_part mine = last.for_replica(replica);
            std::vector<float> values;
            for (const std::size_t example : mine.examples())
                values.insert(values.end(), 2, static_cast<float>(example));
            const std::vector<int> ones(mine.size(), 1);
            found[replica.index()] =
                replica.reduce(share_of(replica, xl::view{values.data(), {mine.size(), 2}}, ones));
        });
        CHECK(found == std::vector(framework.size(), 12744.0));
        return framework.callbacks() - before - 1;
    };
    CHECK(callbacks_of([&](auto& replica, auto p, auto&) { return loss(replica, xl::pred = p); }) == 1);
    CHECK(callbacks_of([&](auto& replica, auto p, auto& ones) {
              return loss(replica, xl::pred = p, xl::weight = ones, xl::planned = last.size());
          }) == 0);
    CHECK(callbacks_of([&](auto& replica, auto p, auto& ones) {
              return loss(replica, xl::pred = p, xl::mask = ones, xl::planned = last.size());
          }) == 1);

    CHECK_THROWS_WITH(callbacks_of([&](auto& replica, auto p, auto& ones) {
                          if (replica.index() == 7) return xl::share{};
                          return loss(replica, xl::pred = p, xl::weight = ones, xl::planned = last.size());
                      }),
                      Catch::Contains("cover 15 rows"));

    const auto local = xl::make_loss(mean(xl::pred));
    const std::vector<float> part(5), too_many(18);
    CHECK_THROWS_WITH(local(xl::pred = part, xl::mask = std::vector(5, 1), xl::planned = last.size()),
                      Catch::Contains("5 of the 17 entries"));
    // Another micro-batch's sequences may be longer.
    CHECK_THROWS_WITH(local(xl::pred = xl::view{too_many.data(), {6, 3, 1}}, xl::planned = last.size()),
                      Catch::Contains("6 of the 17 entries"));
    CHECK_THROWS_WITH(local(xl::pred = too_many, xl::planned = last.size()), Catch::Contains("18 rows"));
}
