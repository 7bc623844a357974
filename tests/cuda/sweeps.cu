#include <cmath>
#include <cstdint>

#include "twin.hpp"

// Formulas that span rows, at sizes that the reference cases of axes.cu do not reach. Each kernel takes
// seconds to compile, so two formulas have every kind of temporary between them.

namespace xl = xloss;
using Catch::Contains;
using xl::kind, xl::label, xl::logits, xl::pred, xl::cuda::on, xl::strategy::mirrored;

namespace {

constexpr xl::input<"scale", kind::scalar> scale;
constexpr xl::input<"emphasis", kind::column> emphasis;
constexpr xl::input<"reward", kind::group> reward;
constexpr xl::input<"chance", kind::probs> chance;

/// Sums and maxima of groups, for each column and for a row's value.
constexpr auto by_groups = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT, mirrored>(
    square(group_mean(at(chance, label)) - reward) + mean(group_max(chance)));

/// The same of the batch, with a scalar and a column that learn.
constexpr auto by_batch = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(
    mean(emphasis * square(pred - batch_mean(pred))) + scale * mean(batch_max(pred)));

struct grouped {
    /// With `starts` the rows are packed.
    grouped(const xl::shape& leading, std::size_t width, std::vector<std::int64_t> starts = {})
        : groups(starts.empty() ? leading[0] : starts.size() - 1),
          chances(with(leading, width), 0, 1),
          slopes(with(leading, width), 0, 1),
          classes(leading, 0, 3),
          rewards({groups}, -1, 1),
          by_reward({groups}, 0, 1),
          factors({groups}, 1, 2),
          offsets({starts.size()}, starts) {}

    static xl::shape with(xl::shape leading, std::size_t width) {
        leading.push_back(width);
        return leading;
    }

    auto call(mirrored& replicas, auto side, auto... more) {
        return by_groups(replicas, label = side(classes), chance = side(chances), reward = side(rewards),
                         xl::weight = side(factors), xl::ignore_label = 2, grad(chance) = side(slopes),
                         grad(reward) = side(by_reward), more...);
    }

    double on_card(std::size_t count, auto... more) {
        mirrored replicas{count};
        std::vector<xl::cuda::queue> queues(count);
        return call(
                   replicas, [](auto& array) { return *array.card; }, on = queues, more...)
            .get();
    }

    double on_host(auto... more) {
        mirrored replicas{1};
        return call(
            replicas, [](auto& array) { return array.host; }, more...);
    }

    std::size_t groups;
    twin<float> chances, slopes;
    twin<std::int16_t> classes;
    twin<float> rewards, by_reward;
    twin<xl::bfloat16> factors;
    twin<std::int64_t> offsets;
};

struct coupled {
    coupled(std::size_t rows, std::size_t width)
        : scores({rows, width}, -3, -1),
          slopes({rows, width}, 0, 1),
          factors({width}, 1, 2),
          by_factor({width}, 0, 1),
          by_scale({1}, 0, 1),
          marks({rows}, 0, 4) {}

    /// `part(array)` is some of its rows.
    auto call(auto& where, auto side, auto part, auto... more) {
        return by_batch(where, pred = part(side(scores)), emphasis = side(factors), scale = 0.5,
                        xl::mask = part(side(marks)), grad(pred) = part(side(slopes)),
                        grad(emphasis) = side(by_factor), grad(scale) = side(by_scale), more...);
    }

    auto on_card(mirrored& replicas, std::vector<xl::cuda::queue>& queues) {
        return call(
            replicas, [](auto& array) { return *array.card; }, std::identity{}, on = queues);
    }

    std::vector<float> gradients() const {
        std::vector<float> all = slopes.card.read();
        for (const auto* more : {&by_factor, &by_scale})
            std::ranges::copy(more->card.read(), std::back_inserter(all));
        return all;
    }

    twin<float> scores, slopes, factors, by_factor, by_scale;
    twin<std::uint8_t> marks;
};

}  // namespace

TEST_CASE("groups give the host's results, with the same bits on any split and packed") {
    // The groups of 4,100 rows are reduced in three levels.
    for (const auto& [length, width] :
         {std::pair<std::size_t, std::size_t>{1, 3}, {70, 20}, {4100, 2}, {3, 2100}}) {
        CAPTURE(length, width);
        grouped b({4, length}, width);
        b.factors.set(2, xl::bfloat16(0.0f));
        b.chances.set(2 * length * width, NAN);
        const double value = b.on_card(1);
        CHECK(value == Approx(b.on_host()).epsilon(2e-6));
        CHECK(b.slopes.error() <= 2e-6);
        CHECK(b.by_reward.error() <= 2e-6);
        const std::vector<float> slopes = b.slopes.card.read();
        CHECK(b.on_card(5) == value);
        CHECK(same_bits(b.slopes.card.read(), slopes));

        const device_array<std::size_t> starts({5}, {0, length, 2 * length, 3 * length, 4 * length});
        CHECK(b.on_card(1, xl::offsets = *starts) == value);
        CHECK(same_bits(b.slopes.card.read(), slopes));
    }
}

TEST_CASE("packed groups may be uneven or empty, and their errors are the host's") {
    grouped b({300}, 5, {0, 0, 1, 130, 130, 194, 300, 300});
    const auto on_card = [&](std::size_t replicas = 1) {
        return b.on_card(replicas, xl::offsets = *b.offsets.card);
    };
    CHECK(on_card() == Approx(b.on_host(xl::offsets = b.offsets.host)).epsilon(2e-6));
    CHECK(b.slopes.error() <= 2e-6);
    CHECK(b.by_reward.error() <= 2e-6);
    CHECK_THROWS_WITH(on_card(2), Contains("cannot shard packed rows"));

    b.classes.set(140, 0);
    b.chances.set(140 * 5 + 3, 1.5f);
    CHECK_THROWS_WITH(on_card(), Contains("chance holds 1.5 in row 140"));
    b.classes.set(200, 5);
    CHECK_THROWS_WITH(on_card(), Contains("label is 5 in row 200"));
    b.factors.set(4, xl::bfloat16(-1.0f));
    CHECK_THROWS_WITH(on_card(), Contains("weight is -1 in group 4"));
    for (const std::int64_t wrong : {std::int64_t{-5}, std::int64_t{1} << 40, std::int64_t{0}}) {
        b.offsets.set(4, wrong);
        CHECK_THROWS_WITH(on_card(), Contains("offsets[4] is " + std::to_string(wrong)));
        CHECK_NOTHROW(b.slopes.card.read());
    }
}

TEST_CASE("a batch's statistics are the host's, with the same bits on any split") {
    for (const auto& [rows, width] :
         {std::pair<std::size_t, std::size_t>{700, 3}, {4, 1}, {9, 150}, {3, 2100}}) {
        CAPTURE(rows, width);
        coupled b(rows, width);
        b.marks.set(0, 1);
        b.marks.set(1, 0);
        b.scores.set(width, NAN);
        mirrored one{1}, five{5};
        std::vector<xl::cuda::queue> queue(1), queues(5);
        const double value = b.on_card(one, queue).get();
        CHECK(value == Approx(b.call(
                                  one, [](auto& array) { return array.host; }, std::identity{}))
                           .epsilon(2e-6));
        CHECK(std::max({b.slopes.error(), b.by_factor.error(), b.by_scale.error()}) <= 2e-6);
        const std::vector<float> gradients = b.gradients();
        CHECK(b.on_card(five, queues).get() == value);
        CHECK(same_bits(b.gradients(), gradients));
    }
}

TEST_CASE("a step's statistics come from the host, and a graph replays a call that exchanges its own") {
    coupled b(12, 300);
    mirrored replicas{2};
    std::vector<xl::cuda::queue> queues(2);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    REQUIRE(cudaStreamBeginCapture(queues[0].stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    const auto result = b.on_card(replicas, queues);
    REQUIRE(cudaStreamEndCapture(queues[0].stream(), &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&ready, graph) == cudaSuccess);
    double value = 0;
    for (const std::size_t masked : {3U, 9U}) {
        b.marks.set(masked, 0);
        REQUIRE(cudaGraphLaunch(ready, queues[0].stream()) == cudaSuccess);
        value = result.get();
        CHECK(value == Approx(b.call(
                                  replicas, [](auto& array) { return array.host; }, std::identity{}))
                           .epsilon(2e-6));
    }
    cudaGraphExecDestroy(ready);
    cudaGraphDestroy(graph);

    const auto step = by_batch.count(replicas, pred = b.scores.host, emphasis = b.factors.host, scale = 0.5,
                                     xl::mask = b.marks.host);
    const auto half = [&](std::size_t which) {
        const auto rows_of = [&](auto all) { return xl::shard(12, which, 2).of(all); };
        return b
            .call(
                step, [](auto& array) { return *array.card; }, rows_of, on = queues)
            .get();
    };
    CHECK(step.reduce(half(0) + half(1)) == Approx(value).epsilon(2e-6));
    CHECK(b.slopes.error() <= 2e-6);
}

TEST_CASE("a device rounds an exact sum as the host does") {
    constexpr xl::input<"term", kind::row> term;
    constexpr auto total = xl::make_loss<xl::reduction::SUM>(scale * term);
    xl::cuda::queue queue;
    const auto check_sum = [&](const std::vector<float>& terms) {
        twin<float> x({terms.size()}, terms), slope({1}, 0, 1);
        total(scale = 1, term = x.host, grad(scale) = slope.host);
        total(scale = 1, term = *x.card, grad(scale) = *slope.card, on = queue).get();
        CHECK(slope.error() == 0);
    };
    for (const int spread : {1, 9, 30, 120}) {
        for (const int least : {-149, -20}) {
            std::vector<float> terms = draw<float>(200, -1, 1);
            for (std::size_t i = 0; i < terms.size(); ++i)
                terms[i] = std::ldexp(terms[i], least + static_cast<int>(i) % spread);
            check_sum(terms);
        }
    }
    check_sum({256, -128, -128, -1e-40f});
    check_sum({3e38f, 3e38f, -3e38f});
    check_sum({1, -INFINITY});
    check_sum({INFINITY, -INFINITY});
    check_sum({});
}
