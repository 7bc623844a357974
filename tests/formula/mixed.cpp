#include <cmath>
#include <stdexcept>

#include "loss/fixtures.hpp"

// Formulas that mix row values with elements, or step outside the language.

using namespace loss_test;

namespace {

struct strict_log {
    static double value(double x) { return x > 0 ? std::log(x) : throw std::domain_error("pole"); }
    static double derivative(double x) { return 1 / x; }
};

}  // namespace

TEST_CASE("a row's one number may be a binary loss's score or target", "[formula]") {
    constexpr xl::input<"score", xl::kind::row> score;
    constexpr xl::input<"chance", xl::kind::row> chance;
    const auto loss = xl::make_loss<SUM>(xl::binary_crossentropy(truth, sigmoid(score)) +
                                         xl::binary_crossentropy(chance, logits));
    const floats y{{1, 1}, {0, 0}}, x{{0, 0}, {0, 0}}, scores{2, -3};
    floats g = scores;
    CHECK(loss(truth = y, score = scores, chance = floats{0, 1}, logits = x, grad(score) = g) ==
          Approx(std::log1p(std::exp(-2)) + std::log1p(std::exp(-3)) + 2 * std::log(2)));
    CHECK(g(0) == Approx(-1 / (1 + std::exp(2))));
    CHECK(g(1) == Approx(1 / (1 + std::exp(3))));
    CHECK_THROWS_WITH(loss(truth = y, score = scores, chance = floats{0, -3}, logits = x, grad(score) = g),
                      Contains("chance holds -3 in row 1"));
}

TEST_CASE("let may name inputs, and a primitive that throws spoils only a row that counts", "[formula]") {
    const auto each = xl::make_loss<NONE>(
        let(2 * pred, [](auto z) { return sum(truth * xl::primitive<strict_log>{}(z)); }));
    const floats y{{1, 2}, {1, 2}, {1, 2}}, p{{1, 1}, {-7, 1}, {-7, 1}};
    const floats values = each(truth = y, pred = p, mask = ints{1, 0, 1});
    CHECK(values(0) == Approx(3 * std::log(2)));
    CHECK(values(1) == 0);
    CHECK(std::isnan(values(2)));
}
