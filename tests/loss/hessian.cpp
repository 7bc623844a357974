// `hessian(x) = buffer` in a call. tests/program/hessian.cpp covers the formulas.

#include <cmath>
#include <random>
#include <sstream>
#include <vector>

#include <xloss/xloss.hpp>

#include "catch.hpp"

namespace hessian_call_test {
namespace {

namespace xl = xloss;
using xl::grad, xl::hessian, xl::label, xl::logits, xl::pred, xl::truth, xl::strategy::mirrored;

TEST_CASE("a Hessian is scaled and masked as its gradient is, and changes no other bit", "[loss]") {
    constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(
        sparse_categorical_crossentropy(label, logits));
    const std::size_t rows = 70, width = GENERATE(2U, 10U, 37U, 300U);
    std::mt19937 random(1);
    std::vector<float> x(rows * width), w(rows), g = x, h = x, plain = x;
    std::vector<int> y(rows, 1);
    for (float& each : x) each = static_cast<float>(random()) * 0x1p-30F;
    for (float& each : w) each = static_cast<float>(random() % 3);
    y[5] = -100;
    x[5 * width] = NAN;

    const bool by_column = GENERATE(false, true);
    const auto matrix = [&](std::vector<float>& a) {
        return xl::view{a.data(), {rows, width}, {by_column ? 1 : width, by_column ? rows : 1}};
    };
    if (by_column) std::swap(x[5 * width], x[5]);
    const auto call = [&](unsigned count, std::vector<float>& scores, auto... outputs) {
        mirrored replicas{count};
        return loss(replicas, label = y, logits = matrix(scores), xl::weight = w, xl::ignore_label = -100,
                    xl::grad_scale = 8, outputs...);
    };
    CHECK(call(1, x, hessian(logits) = matrix(h), grad(logits) = matrix(g)) ==
          call(1, x, grad(logits) = matrix(plain)));
    CHECK(g == plain);
    for (std::size_t i = 0; i < rows; ++i) {
        double total = 0;
        for (std::size_t k = 0; k < width; ++k) total += std::exp(double{matrix(x)(i, k)});
        for (std::size_t k = 0; k < width; ++k) {
            const double p = std::exp(double{matrix(x)(i, k)}) / total,
                         expected = i == 5 ? 0 : 8 * w[i] / (rows - 1) * p * (1 - p);
            if (!(std::abs(matrix(h)(i, k) - expected) <= 1e-5 * expected))
                FAIL("row " << i << ", column " << k);
        }
    }

    // On three replicas, with the gradient over its input.
    call(3, x, hessian(logits) = matrix(plain), grad(logits) = matrix(x));
    CHECK(plain == h);
    CHECK(x == g);
    CHECK_THROWS_WITH(call(1, x, hessian(logits) = matrix(x), grad(logits) = matrix(g)),
                      Catch::Contains("hessian(logits) shares memory"));
}

TEST_CASE("check_gradient checks a Hessian, here by a number a row and beside a scalar", "[loss]") {
    constexpr xl::input<"margin", xl::kind::row> margin;
    constexpr xl::input<"size", xl::kind::scalar> size;
    const xt::xtensor<double, 2> counts{{0, 3}, {1, 7}, {2, 2}};
    const std::vector<double> margins{-1, 0, 2};
    const auto report_for = [&](double detached) {
        return check_gradient(
            mean(lgamma(truth + size * exp(margin))) + detached * stop_gradient(margin) * margin,
            hessian(margin), truth = counts, margin = margins, size = 2.5);
    };
    CHECK(report_for(0).passed());

    // The gradient of that term is half the truth, and its Hessian is 0.
    const xl::gradient_report wrong = report_for(1000);
    CHECK_FALSE(wrong.passed());
    CHECK_THAT((std::ostringstream() << wrong).str(), Catch::Contains("Hessian"));
}

}  // namespace
}  // namespace hessian_call_test
