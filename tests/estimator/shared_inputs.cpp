// An estimator's losses may have groups, scalars and columns.

#include <xloss/estimator.hpp>

#include "catch.hpp"
#include "temporary_folder.hpp"

namespace {

namespace xl = xloss;
using xl::features, xl::pred;

constexpr xl::input<"reward", xl::kind::group> reward;
constexpr xl::input<"scale", xl::kind::scalar> scale;
constexpr xl::input<"emphasis", xl::kind::column> emphasis;

/// It predicts `slope` times the features, and learns a scalar of the loss.
struct line {
    std::vector<double> slope{0.5}, gain{2};

    void variables(xl::variable_visitor& visit) {
        visit("slope", slope);
        visit("gain", gain);
    }

    auto forward(const auto& batch, xl::context& /*context*/) const {
        return xl::bundle(pred = xt::xarray<double>(slope[0] * batch[features]), scale = gain[0]);
    }

    void backward(const auto& batch, const auto& /*outputs*/, const auto& d, line& gradient) const {
        gradient.slope[0] += xt::sum(d[pred] * batch[features])();
        gradient.gain[0] += d[scale][0];
    }
};

TEST_CASE("an estimator trains on groups, with a learned scalar and a constant column") {
    // Three sequences of two tokens. With this emphasis, their means are 8, 20 and 32 times the slope.
    const xt::xarray<double> x{{{1, 2}, {3, 4}}, {{5, 6}, {7, 8}}, {{9, 10}, {11, 12}}};
    const std::vector<double> rewards{1, -1, 3};
    const auto data = xl::in_memory(xl::global_batch_size{3}, features = x, reward = rewards);
    const temporary_folder folder;
    const auto trainer_of = [&](auto& replicas, const char* name, const auto& formula) {
        return xl::estimator(replicas, line{}, {.model_dir = folder.path() / name},
                             xl::phase(xl::sgd{.learning_rate = 0.25},
                                       xl::head("policy", formula, emphasis = std::vector<double>{1, 2})));
    };
    constexpr auto token_loss = scale * reward * sum(emphasis * pred);

    xl::strategy::mirrored replicas{GENERATE(1U, 2U, 4U)};
    const auto trainer = trainer_of(replicas, "sequences", group_mean(token_loss));
    const double unit = (8.0 - 20 + 3 * 32) / 3;
    trainer.train(data, {.steps = 1});
    const double slope = 0.5 - 0.25 * 2 * unit, gain = 2 - 0.25 * 0.5 * unit;
    CHECK(trainer.trained_model().slope[0] == Approx(slope));
    CHECK(trainer.trained_model().gain[0] == Approx(gain));
    CHECK(trainer.evaluate(data)["loss"] == Approx(slope * gain * unit));

    // The mean over tokens has a divisor that this batch does not tell.
    CHECK_THROWS_WITH(trainer_of(replicas, "tokens", token_loss).train(data, {.steps = 1}),
                      Catch::Contains("Give it a mask with a number for each row"));
}

TEST_CASE("a batch may name its class axis") {
    // Two images of two pixels, whose three channels have the means 3, 5 and 7.
    const xt::xarray<double> x{{{1, 2}, {3, 4}, {5, 6}}, {{4, 5}, {6, 7}, {8, 9}}};
    const xt::xarray<int> pixels = xt::ones<int>({2, 2});
    const temporary_folder folder;
    xl::strategy::mirrored replicas{2};
    const xl::estimator trainer(
        replicas, line{}, {.model_dir = folder.path()},
        xl::phase(xl::sgd{.learning_rate = 0.25},
                  xl::head("pixels", scale * sum(emphasis * pred), emphasis = std::vector<double>{1, 2, 3})));
    trainer.train(
        xl::in_memory(xl::global_batch_size{2}, features = x, xl::mask = pixels, xl::class_axis = 1),
        {.steps = 1});
    CHECK(trainer.trained_model().slope[0] == Approx(0.5 - 0.25 * 2 * (3 + 2 * 5 + 3 * 7)));
}

}  // namespace
