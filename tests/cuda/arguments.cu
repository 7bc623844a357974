#include <cmath>
#include <cstdint>

#include "twin.hpp"

// Each keyword and each kind of input, against the same call on the host.

namespace xl = xloss;
using xl::label, xl::logits, xl::pred, xl::truth, xl::cuda::on;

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

TEST_CASE("scores with their channels first, or without their last step, give the bits of a dense copy") {
    xl::cuda::queue queue;
    const auto loss = xl::make_loss(sparse_categorical_crossentropy(label, logits));
    for (const std::size_t width : {3U, 21U, 300U, 3000U}) {
        CAPTURE(width);
        const std::size_t steps = width < 100 ? 37 : 3;
        const xl::shape shape{2, steps, width};
        const std::vector<float> scores = draw<float>(shape.count(), -3, 3);
        const device_array<int> classes({2, steps + 1}, draw<int>(2 * steps + 2, 0, 3));
        const xl::cuda::view shifted(xl::view{(*classes).data() + 1, {2, steps}, {steps + 1, 1}});
        const device_array<float> dense(shape, scores);
        const double value = loss(label = shifted, logits = *dense, grad(logits) = *dense, on = queue).get();
        const std::vector<float> slopes = dense.read();

        const auto check_layout = [&](std::size_t between_steps, std::size_t between_classes,
                                      bool classes_first) {
            const std::size_t entry = (steps + 1) * width;
            const auto spread = [&](const std::vector<float>& numbers) {
                std::vector<float> image(2 * entry, 7);
                for (std::size_t i = 0; i < numbers.size(); ++i)
                    image[i / width / steps * entry + i / width % steps * between_steps +
                          i % width * between_classes] = numbers[i];
                return image;
            };
            const device_array<float> memory({2 * entry}, spread(scores));
            const xl::cuda::view x(
                classes_first
                    ? xl::view{(*memory).data(), {2, width, steps}, {entry, between_classes, between_steps}}
                    : xl::view{(*memory).data(), shape, {entry, between_steps, between_classes}});
            CHECK(loss(label = shifted, logits = x, grad(logits) = x, xl::class_axis = classes_first ? 1 : -1,
                       on = queue)
                      .get() == value);
            CHECK(same_bits(memory.read(), spread(slopes)));
        };
        check_layout(width, 1, false);
        check_layout(1, steps, true);
    }
}

TEST_CASE("Hessians of a row input and of elements are the host's") {
    constexpr xl::input<"gain", xl::kind::row> gain;
    for (const std::size_t width : {3U, 100U, 3000U}) {
        CAPTURE(width);
        twin<float> scores({5, width}, -2, 2), slopes({5, width}, 0, 1), curvatures({5, width}, 0, 1);
        twin<float> gains({5}, 1, 2), by_gain({5}, 0, 1);
        twin<int> classes({5}, {1, 0, -100, 2, 1});
        check_both([&](auto side, auto... more) {
            return xl::make_loss(sparse_categorical_crossentropy(label, gain * logits))(
                label = side(classes), logits = side(scores), gain = side(gains), grad(logits) = side(slopes),
                hessian(logits) = side(curvatures), hessian(gain) = side(by_gain), xl::ignore_label = -100,
                more...);
        });
        CHECK(slopes.error() <= 2e-6);
        CHECK(curvatures.error() <= 2e-6);
        CHECK(by_gain.error() <= 1e-5);
    }
}
