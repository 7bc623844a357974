#include <fstream>
#include <nlohmann/json.hpp>

#include "catch.hpp"
#include "fashion_mnist/models.hpp"
#include "gan/gan.hpp"
#include "temporary_folder.hpp"

namespace {

using namespace fashion_mnist;

struct loss_recorder : xl::hook {
    std::vector<double> losses;
    void after_step(xl::training& run) override { losses.push_back(run.values()["loss"]); }
};

constexpr auto entropy = xl::sparse_categorical_crossentropy(xl::label, xl::logits);

void check_run(const auto& estimator, const char* name) {
    static const dataset training_set = read_training_set(debian_folder),
                         test_set = read_test_set(debian_folder);
    const auto expected =
        nlohmann::json::parse(std::ifstream(XLOSS_TEST_DATA "/training.json")).at("runs").at(name);
    loss_recorder recorder;
    estimator.train(batches_of(training_set, xl::global_batch_size(64), {.shuffle = false}), {}, recorder);

    REQUIRE(recorder.losses.size() == 200);
    for (std::size_t step = 0; step < 200; ++step) {
        CAPTURE(step);
        REQUIRE(std::abs(recorder.losses[step] - expected.at("step_loss").at(step).get<double>()) < 1e-4);
    }
    const xl::named_values found =
        estimator.evaluate(batches_of(test_set, xl::global_batch_size(768)), xl::accuracy());
    CHECK(std::abs(found["loss"] - expected.at("test_loss").get<double>()) < 1e-4);
    CHECK(std::abs(found["accuracy"] - expected.at("test_accuracy").get<double>()) < 5e-4);
}

TEST_CASE("on one device, an estimator with SGD trains the linear model as PyTorch does") {
    const temporary_folder folder;
    const auto step = xl::phase(xl::sgd{.learning_rate = 0.05}, xl::make_loss(entropy));
    check_run(xl::estimator(linear_model{}, {.model_dir = folder.path()}, step), "sgd lr=0.05");
}

TEST_CASE("on replicas, an estimator with Adam trains the linear model as PyTorch does") {
    const temporary_folder folder;
    xl::strategy::mirrored replicas{GENERATE(1, 8)};
    check_run(
        xl::estimator(replicas, linear_model{}, {.model_dir = folder.path()}, xl::phase(xl::adam{}, entropy)),
        "adam lr=0.001 betas=0.9,0.999 eps=1e-8");
}

TEST_CASE("the GAN learns its cloud, with the same bits on one and two replicas") {
    const temporary_folder one, two;
    const matrix made = gan::train_and_generate(1, {.model_dir = one.path(), .micro_batches = 2});
    CHECK((made == gan::train_and_generate(2, {.model_dir = two.path(), .micro_batches = 2})));

    const Eigen::RowVector2f mean = made.colwise().mean();
    const Eigen::RowVector2f deviation = (made.rowwise() - mean).array().square().colwise().mean().sqrt();
    CAPTURE(mean, deviation);
    CHECK((mean - Eigen::RowVector2f(3, -1)).norm() < 0.2);
    CHECK((deviation - Eigen::RowVector2f(0.5, 0.5)).norm() < 0.2);
}

}  // namespace
