#include <cstdint>
#include <limits>
#include <vector>

#include "loss/fixtures.hpp"

using namespace loss_test;

TEST_CASE("a bad weight or label names its row and value before anything is written") {
    const std::size_t rows = 1100, row = GENERATE(0U, 31U, 256U, 1024U, 1099U);
    const floats x = random_floats({rows, 3}, 1);
    ints y = random_ints({rows}, 3, 2), kept = xt::ones<int>({rows});
    floats w = xt::ones<float>({rows}), g = xt::ones<float>({rows, std::size_t{3}});
    const auto call = [&] {
        return xl::make_loss<SUM>(entropy)(label = y, logits = x, weight = w, mask = kept, grad(logits) = g);
    };
    const auto in_row = Contains("in row " + std::to_string(row));

    SECTION("weights") {
        const auto [value, text] =
            GENERATE(table<float, const char*>({{-0.5f, "-0.5"}, {inf, "inf"}, {quiet_nan, "nan"}}));
        w(row) = value;
        CHECK_THROWS_WITH(call(), Contains("weight is") && Contains(text) && in_row);
    }
    SECTION("labels") {
        y(row) = GENERATE(-1, 3, 1 << 30);
        CHECK_THROWS_WITH(call(),
                          Contains("label is " + std::to_string(y(row))) && Contains("3 classes") && in_row);
        w(row) = 0;
        floats spare = g;
        CHECK_NOTHROW(xl::make_loss<SUM>(entropy)(label = y, logits = x, weight = w, grad(logits) = spare));
    }
    CHECK(xt::all(xt::equal(g, 1)));
    kept(row) = 0;
    CHECK(std::isfinite(call()));
    CHECK((xt::row(g, static_cast<std::ptrdiff_t>(row)) == floats{0, 0, 0}));
}

TEST_CASE("an error gives the row's index on every axis, and its replica") {
    const floats x = random_floats({4, 3, 2}, 1);
    ints y = xt::zeros<int>({4, 3});
    y(3, 1) = 2;
    CHECK_THROWS_WITH(xl::make_loss(entropy)(label = y, logits = x), Contains("row 10 (at [3, 1])"));
    mirrored replicas{2};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(entropy);
    CHECK_THROWS_WITH(loss(replicas, label = y, logits = x), Contains("row 10 (at [3, 1])"));
    CHECK_THROWS_WITH(replicas.run([&](auto& replica) {
        const auto mine = replica.shard(4);
        replica.reduce(loss(replica, label = mine.of(y), logits = mine.of(x)));
    }),
                      Contains("row 4 (at [1, 1]) of replica 1"));
}

TEST_CASE("bad class weights and numbers are refused") {
    const floats x = random_floats({2, 3}, 1);
    floats g = x;
    const ints y{0, 1};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH>(entropy);
    CHECK_THROWS_WITH(loss(label = y, logits = x, xl::class_weight = floats{1, 1, -2}),
                      Contains("class_weight is -2 for class 2"));
    CHECK_THROWS_WITH(
        loss(label = y, logits = x, xl::class_weight = floats{1, 1e30f, 1}, weight = floats{1, 1e30f}),
        Contains("row 1"));
    CHECK_THROWS_WITH(xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(entropy)(label = y, logits = x,
                                                                     weight = std::vector{1.0, 1e300}),
                      Contains("1e+300"));
    for (const double tiny : {1e-40, 1e-50}) {
        CHECK_THROWS_WITH(xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(entropy)(label = y, logits = x,
                                                                         weight = std::vector{tiny, tiny}),
                          Contains("the weights add up to 2e-"));
    }
    CHECK_THROWS_WITH(loss(label = y, logits = x, xl::global_batch = -4), Contains("global_batch is -4"));
    for (const double scale : {double{inf}, double{quiet_nan}, 1e39, -1e39, 1e-46}) {
        CHECK_THROWS_WITH(loss(label = y, logits = x, grad(logits) = g, xl::grad_scale = scale),
                          Contains("grad_scale is") && Contains("3.40282347e+38"));
    }
    CHECK_NOTHROW(xl::detail::check_grad_scale(1e39, xl::detail::real_range(xl::detail::dtype::f64)));
    CHECK_THROWS_WITH(
        xl::detail::gradient_multiplier(1e38, 0.01, xl::detail::real_range(xl::detail::dtype::f32)),
        Contains("over the divisor is 1e+40"));
}

TEST_CASE("a zero divisor gives 0 and a zero gradient") {
    const std::size_t width = GENERATE(2U, 40U);
    const floats y = random_floats({3, width}, 1), p = y * quiet_nan;
    floats g = y;
    SECTION("no rows count") {
        CHECK(xl::make_loss(squares)(truth = y, pred = p, grad(pred) = g, mask = ints{0, 0, 0}) == 0);
    }
    SECTION("no weight") {
        CHECK(xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(squares)(truth = y, pred = p, grad(pred) = g,
                                                             weight = floats{0, 0, 0}) == 0);
    }
    SECTION("a global batch of 0") {
        CHECK(xl::make_loss<SUM_OVER_GLOBAL_BATCH>(squares)(truth = y, pred = p, grad(pred) = g,
                                                            xl::global_batch = 0) == 0);
    }
    CHECK(xt::all(xt::equal(g, 0)));
}

TEMPLATE_TEST_CASE("labels may have any integer type", "", std::int8_t, std::uint8_t, std::int16_t,
                   std::uint32_t, std::int64_t, std::uint64_t) {
    constexpr TestType last = std::numeric_limits<TestType>::max();
    const floats x = random_floats({40, 5}, 1);
    const ints y = random_ints({40}, 5, 2);
    std::vector<TestType> typed(y.begin(), y.end());
    ints kept = xt::ones<int>({40});
    const auto loss = xl::make_loss(entropy);
    CHECK(loss(label = typed, logits = x) == loss(label = y, logits = x));

    typed[37] = last;
    kept(37) = 0;
    CHECK(loss(label = typed, logits = x, xl::ignore_label = last) ==
          loss(label = y, logits = x, mask = kept));
    // Neither a label that rounds to the ignored one, nor an ignore_label that wraps to it, hides a bad
    // label.
    typed[3] = last - 1;
    CHECK_THROWS_WITH(loss(label = typed, logits = x, xl::ignore_label = last),
                      Contains(std::to_string(last - 1)));
    if constexpr (sizeof(TestType) == 1)
        CHECK_THROWS(loss(label = typed, logits = x, xl::ignore_label = last + 255));
}
