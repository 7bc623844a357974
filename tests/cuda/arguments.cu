#include <cmath>
#include <cstdint>

#include "catch.hpp"
#include "compare.hpp"
#include "device_array.hpp"

// Each keyword and each kind of input, against the same call on the host.

namespace xl = xloss;
using xl::label, xl::logits, xl::pred, xl::truth, xl::cuda::on;

namespace {

/// One array on both sides.
template <class T>
struct twin {
    twin(const xl::shape& shape, float low, float high)
        : data(draw<T>(shape.count(), low, high)),
          host(data.data(), shape),
          card(shape, data, placement{1, 0}) {}

    double error() const { return error_of(card.read(), data); }

    std::vector<T> data;
    xl::view<T> host;
    device_array<T> card;
};

/// Calls `call(side, more...)` on the host and on the device, and checks that the values agree.
void check_both(auto call) {
    xl::cuda::queue queue;
    const double expected = call([](auto& array) { return array.host; });
    CHECK(call([](auto& array) { return *array.card; }, on = queue).get() == Approx(expected).epsilon(2e-6));
}

}  // namespace

TEST_CASE("sequences take weights and masks, and a gradient is added in another type") {
    for (const std::size_t width : {5U, 70U, 3000U, 40000U}) {
        CAPTURE(width);
        twin<xl::bfloat16> scores({6, 4, width}, -3, 3);
        twin<float> slopes({6, 4, width}, -0.01f, 0.01f);
        twin<std::int8_t> classes({6, 4}, 0, 5);
        twin<xl::float16> factors({6}, 0, 2), by_class({width}, 0, 2);
        twin<std::uint8_t> marks({6, 4}, 0, 4);
        check_both([&](auto side, auto... more) {
            return xl::make_loss(sparse_categorical_crossentropy(label, logits))(
                label = side(classes), logits = side(scores), add_grad(logits) = side(slopes),
                xl::weight = side(factors), xl::mask = side(marks), xl::class_weight = side(by_class),
                xl::ignore_label = 2, more...);
        });
        CHECK(slopes.error() <= 2e-6);
    }
}

TEST_CASE("an example has several axes and integer targets, or is one number") {
    for (const xl::shape& shape : {xl::shape{5, 9, 11}, xl::shape{1000}}) {
        twin<std::uint8_t> targets(shape, 0, 2);
        twin<float> scores(shape, -20, 20), slopes(shape, 0, 1);
        check_both([&](auto side, auto... more) {
            return xl::make_loss(binary_crossentropy(truth, logits))(
                truth = side(targets), logits = side(scores), grad(logits) = side(slopes),
                xl::example_axes = shape.rank() - 1, more...);
        });
        CHECK(slopes.error() <= 2e-6);
    }
}

TEST_CASE("gradients overwrite a row input, and an input that is gathered from in one pass") {
    constexpr xl::input<"advantage", xl::kind::row> advantage;
    for (const std::size_t width : {4U, 500U, 5000U, 100000U}) {
        CAPTURE(width);
        twin<float> scores({9, width}, 1, 2), factors({9}, 1, 2);
        twin<std::int64_t> classes({9}, 0, static_cast<float>(width - 1));
        check_both([&](auto side, auto... more) {
            return xl::make_loss<xl::reduction::SUM>(advantage * square(at(pred, label)))(
                label = side(classes), pred = side(scores), advantage = side(factors),
                grad(pred) = side(scores), grad(advantage) = side(factors), more...);
        });
        CHECK(scores.error() <= 2e-6);
        CHECK(factors.error() <= 2e-6);
    }
}

TEST_CASE("a formula may read no elements") {
    constexpr xl::input<"reward", xl::kind::row> reward;
    twin<float> rewards({100}, -1, 1), slopes({100}, 0, 1);
    check_both([&](auto side, auto... more) {
        return xl::make_loss(square(reward))(reward = side(rewards), grad(reward) = side(slopes), more...);
    });
    CHECK(slopes.error() <= 2e-6);
}

TEST_CASE("the sum over rows is exact") {
    xl::cuda::queue queue;
    constexpr auto total = xl::make_loss<xl::reduction::SUM>(sum(pred));
    const auto on_card = [&](const std::vector<float>& terms) {
        return total(pred = *device_array<float>({terms.size()}, terms), on = queue).get();
    };
    std::vector<float> terms = draw<float>(size_for(100000, 10000), -1, 1);
    for (const int spread : {1, 30, 277}) {
        for (std::size_t i = 0; i < terms.size(); ++i) {
            terms[i] = std::ldexp(draw<float>(1, -1, 1)[0], static_cast<int>(i) % spread - 149);
        }
        CHECK(on_card(terms) == total(pred = terms));
    }
    CHECK(on_card({3e38f, 1e-45f, -3e38f}) == 1e-45f);
    CHECK(on_card({1, INFINITY}) == INFINITY);
    CHECK(on_card({1, -INFINITY}) == -INFINITY);
    CHECK(std::isnan(on_card({INFINITY, -INFINITY})));
    CHECK(std::isnan(on_card({1, NAN})));
    CHECK(on_card({}) == 0);
}

TEST_CASE("the short forms of exp and log1p are within their bounds") {
    using xl::detail::op, xl::detail::raw;
    xl::cuda::queue queue;
    const auto worst_ulps = [&](auto f, std::vector<float> xs, auto exact, double slack) {
        const device_array<float> x({xs.size()}, xs), y({xs.size()});
        xl::make_loss<xl::reduction::NONE>(sum(f))(pred = *x, xl::out = *y, on = queue).get();
        const std::vector<float> found = y.read();
        double worst = 0;
        for (std::size_t i = 0; i < xs.size(); ++i) {
            const double expected = exact(double{xs[i]}), ulp = std::ldexp(1.0, std::ilogb(expected) - 23);
            worst = std::max(worst, std::abs(found[i] - expected) / ulp - slack * std::abs(xs[i]));
        }
        return worst;
    };
    for (const float reach : {1e-6f, 1.0f, 87.0f}) {
        CHECK(worst_ulps(
                  raw<op::exp_nonpositive>(pred), draw<float>(size_for(200000, 20000), -reach, 0),
                  [](double x) { return std::exp(x); }, 1.2) <= 2.5);
        CHECK(worst_ulps(
                  raw<op::log1p_unit>(pred),
                  draw<float>(size_for(200000, 20000), 1e-30f, std::min(reach, 1.0f)),
                  [](double x) { return std::log1p(x); }, 0) <= 2);
    }
}
