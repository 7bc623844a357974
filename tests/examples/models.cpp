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

const dataset& test_set() {
    static const dataset images = read_test_set(debian_folder);
    return images;
}

/// With `sums`, the estimator's loss is a batch's sum where PyTorch's is its mean. The last batch has 17
/// images, so its update, and the weights after it, are then another.
void check_run(const auto& estimator, const char* name, bool sums = false) {
    static const dataset training_set = read_training_set(debian_folder);
    const auto expected =
        nlohmann::json::parse(std::ifstream(XLOSS_TEST_DATA "/training.json")).at("runs").at(name);
    loss_recorder recorder;
    estimator.train(batches_of(training_set, xl::global_batch_size(64), {.shuffle = false}), {}, recorder);

    REQUIRE(recorder.losses.size() == 200);
    for (std::size_t step = 0; step < 200; ++step) {
        CAPTURE(step);
        const double mean = recorder.losses[step] / (!sums ? 1 : step < 199 ? 64 : 17);
        REQUIRE(std::abs(mean - expected.at("step_loss").at(step).get<double>()) < 1e-4);
    }
    if (sums) return;
    const xl::named_values found =
        estimator.evaluate(batches_of(test_set(), xl::global_batch_size(768)), xl::accuracy());
    CHECK(std::abs(found["loss"] - expected.at("test_loss").get<double>()) < 1e-4);
    CHECK(std::abs(found["accuracy"] - expected.at("test_accuracy").get<double>()) < 5e-4);
}

TEST_CASE("on one device, an estimator with SGD trains the linear model as PyTorch does") {
    const temporary_folder folder;
    const auto step = xl::phase(xl::sgd{.learning_rate = 0.05}, xl::make_loss(entropy));
    check_run(xl::estimator(linear_model{}, {.model_dir = folder.path()}, step), "sgd lr=0.05");
}

TEST_CASE("a phase of named variables trains under SUM, and a function sees each prediction in order") {
    const temporary_folder folder;
    const auto step =
        xl::phase(xl::sgd{.learning_rate = 0.05 / 64}, xl::make_loss<xl::reduction::SUM>(entropy));
    const auto trainer = [&](const char* prefix) {
        return xl::estimator(linear_model{}, {.model_dir = folder.path()}, step.trains({prefix}));
    };
    const auto test_batches = batches_of(test_set(), xl::global_batch_size(768));
    CHECK_THROWS_WITH(trainer("linear.bias").train(test_batches),
                      Catch::Contains("no phase trains the variable"));
    const auto estimator = trainer("linear.");
    check_run(estimator, "sgd lr=0.05", true);

    std::vector<float> firsts;
    estimator.predict(test_batches, [&](const xl::batch_part& part, const auto& outputs) {
        for (std::size_t entry = 0; entry < part.size(); ++entry)
            firsts.push_back(outputs[xl::logits](static_cast<Eigen::Index>(entry), 0));
    });
    const xt::xarray<float> all = estimator.predict(test_batches, xl::logits);
    const auto column = xt::view(all, xt::all(), 0);
    CHECK(firsts == std::vector<float>(column.begin(), column.end()));
}

TEST_CASE("on replicas, an estimator with Adam trains the linear model as PyTorch does") {
    const temporary_folder folder;
    xl::strategy::mirrored replicas{GENERATE(1, 8)};
    check_run(
        xl::estimator(replicas, linear_model{}, {.model_dir = folder.path()}, xl::phase(xl::adam{}, entropy)),
        "adam lr=0.001 betas=0.9,0.999 eps=1e-8");
}

TEST_CASE("the layers take the batches that in_memory makes of an Eigen matrix") {
    const Eigen::MatrixXf x{{1, 2}, {3, 4}, {5, 6}};
    const auto data = xl::in_memory(xl::global_batch_size(3), xl::features = x);
    const xl::batch_part part = data.single_pass()[0].whole();
    xl::keyed_random random{1};
    const layers::dense layer("layer", 2, 4, random);
    CHECK((layer.forward(data.load(xl::detail::step_contexts{}.for_input(part))[xl::features]) ==
           layer.forward(x)));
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
