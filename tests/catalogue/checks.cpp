#include <array>
#include <limits>
#include <string>
#include <vector>

#include <xloss/catalogue/catalogue.hpp>

#include "catch.hpp"

using namespace xloss;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Checks that `loss(x)` takes the numbers in `good`, and names its parameter for those in `bad` and for
/// what no parameter takes.
void check_domain(const std::string& name, auto loss, std::vector<double> good, std::vector<double> bad) {
    CAPTURE(name);
    for (const double x : good) CHECK_NOTHROW(loss(x));
    bad.insert(bad.end(), {infinity, std::numeric_limits<double>::quiet_NaN()});
    for (const double x : bad) CHECK_THROWS_WITH(loss(x), Catch::Contains(name + " must be"));
    CHECK_THROWS_WITH(loss(-0.25), Catch::Contains(name) && Catch::Contains("but is -0.25"));
}

void check_positive(const std::string& name, auto loss) { check_domain(name, loss, {1e-9, 1e9}, {0}); }
void check_not_negative(const std::string& name, auto loss) { check_domain(name, loss, {0, 1e9}, {}); }
void check_unit(const std::string& name, auto loss) { check_domain(name, loss, {0, 1}, {1.001}); }

constexpr input<"other"> other;

}  // namespace

TEST_CASE("a parameter outside its domain is refused by name", "[catalogue]") {
    check_positive("delta", [](double x) { return huber(truth, pred, x); });
    check_positive("beta", [](double x) { return smooth_l1(truth, pred, x); });
    check_positive("variance", [](double x) { return gaussian_nll(truth, pred, x); });
    check_not_negative("epsilon", [](double x) { return relative_mean_squared_error(truth, pred, x); });
    check_not_negative("margin", [](double x) { return multi_margin(label, pred, x); });
    check_not_negative("margin", [](double x) { return margin_ranking(truth, pred, other, x); });
    check_not_negative("margin", [](double x) { return triplet_margin(pred, truth, other, x); });
    check_not_negative("alpha", [](double x) { return tversky(truth, probs, x, 0.5); });
    check_not_negative("beta", [](double x) { return tversky(truth, probs, 0.5, x); });
    check_positive("beta", [](double x) { return dpo(truth, pred, other, x); });
    check_positive("beta", [](double x) { return ipo(truth, pred, other, x); });
    check_positive("beta", [](double x) { return simpo(truth, pred, x, 0.5); });
    check_not_negative("gamma", [](double x) { return simpo(truth, pred, 2, x); });
    check_not_negative("beta", [](double x) { return orpo(truth, pred, x); });
    check_unit("low", [](double x) { return ppo_clip(truth, pred, other, x, 0.2); });
    check_not_negative("high", [](double x) { return ppo_clip(truth, pred, other, 0.2, x); });
    check_unit("tau", [](double x) { return pinball(truth, pred, x); });
    check_unit("a target probability", [](double x) { return binary_crossentropy(x, logits); });
}

TEST_CASE("an option outside its domain is refused by name", "[catalogue]") {
    check_unit("label_smoothing",
               [](double x) { return sparse_categorical_crossentropy(label, logits, label_smoothing = x); });
    check_unit("focal_alpha",
               [](double x) { return binary_focal_crossentropy(truth, logits, focal_alpha = x); });
    check_not_negative("pos_weight",
                       [](double x) { return binary_crossentropy(truth, logits, pos_weight = x); });
    check_not_negative("smooth", [](double x) { return tversky(truth, probs, smooth = x); });
    check_not_negative("smooth", [](double x) { return batch_dice(truth, probs, smooth = x); });
    check_not_negative("focal_gamma", [](double x) {
        return categorical_focal_crossentropy(truth, logits, focal_gamma = x);
    });
}

TEST_CASE("targets may be numbers, and parameters may be formulas", "[catalogue]") {
    const auto is_loss = [](auto f) { return detail::form_of<decltype(f)>.varies == detail::level::row; };
    CHECK(is_loss(mean_squared_error(0, pred)));
    CHECK(is_loss(mean_absolute_percentage_error(2, pred)));
    CHECK(is_loss(mean_squared_logarithmic_error(2, pred)));
    CHECK(is_loss(poisson(2, exp(pred))));
    CHECK(is_loss(hinge(1, pred)));
    CHECK(is_loss(margin_ranking(1, pred, other)));
    CHECK(is_loss(binary_crossentropy(1, logits)));
    CHECK(is_loss(huber(truth, pred, other)));
    CHECK(is_loss(pinball(truth, pred, other)));
    CHECK(is_loss(dice(one_hot(label), softmax(logits))));
    CHECK(is_loss(binary_crossentropy(truth, logits, pos_weight = other)));
    CHECK(is_loss(categorical_focal_crossentropy(truth, logits, focal_alpha = other)));
}

TEST_CASE("defaults are those of the docs", "[catalogue]") {
    STATIC_REQUIRE(relative_mean_squared_error(truth, pred).numbers == std::array{1e-5});
    STATIC_REQUIRE(huber(truth, pred).numbers == std::array{1.0});
    STATIC_REQUIRE(smooth_l1(truth, pred).numbers == std::array{1.0});
    STATIC_REQUIRE(tversky(truth, probs).numbers == std::array{0.5, 0.5});
    STATIC_REQUIRE(tversky(truth, probs, smooth = 1).numbers == std::array{0.5, 0.5, 1.0});
    STATIC_REQUIRE(group_dice(truth, probs).numbers == std::array{1e-5});
}
