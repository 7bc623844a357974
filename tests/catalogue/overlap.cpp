#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/run.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

const role regions[] = {{truth, probabilities}, {probs, probabilities}};

const bool enrolled =
    enrol(entry(FORMULA(dice(truth, probs)), regions, absolute,
                [](exact t, exact p) { return 1 - 2 * sum(t * p) / (sum(t) + sum(p) + 1e-7L); }),
          entry(FORMULA(tversky(truth, probs, 0.3, 0.7)), regions, absolute, [](exact t, exact p) {
              const exact hits = sum(t * p);
              return 1 - hits / (hits + 0.3L * sum((1 - t) * p) + 0.7L * sum(t * (1 - p)) + 1e-7L);
          }));

}  // namespace

TEST_CASE("two empty regions have a loss of 1 and no gradient", "[catalogue]") {
    check_row("dice(truth, probs)", {{0, 0}, {0, 0}}, 1, {{0, 0}, {0, 0}});
    check_row("tversky(truth, probs, 0.3, 0.7)", {{0, 0}, {0, 0}}, 1, {{0, 0}, {0, 0}});
}

TEST_CASE("an overlap of images asks for example_axes", "[catalogue]") {
    const table<float> images{{2, 3, 3}};
    for (const char* text : {"dice(truth, probs)", "tversky(truth, probs, 0.3, 0.7)"}) {
        CHECK_THROWS_WITH(run(subject_named(text), batch<float>{{images, images}}),
                          Catch::Contains("example_axes"));
    }
}

TEST_CASE("every column of long rows that overlap is checked", "[catalogue]") {
    constexpr std::size_t width = 8192;
    const std::size_t hop = GENERATE(512U, 1024U, 2048U);
    std::vector<float> signal(3 * hop + width, 0.5f);
    signal.back() = 7;
    const view frames{signal.data(), {4, width}, {hop, 1}};
    CHECK_THROWS_WITH(make_loss(dice(truth, probs))(truth = frames, probs = frames),
                      Catch::Contains("holds 7 in row 3"));
}
