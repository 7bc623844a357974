#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "catch.hpp"
#include "fashion_mnist/trainer.hpp"

using namespace fashion_mnist;

TEST_CASE("the Fashion-MNIST example trains as PyTorch does, on any number of replicas") {
    static const dataset training_set = read_training_set(debian_folder);
    static const dataset test_set = read_test_set(debian_folder);
    const auto expected =
        nlohmann::json::parse(std::ifstream(XLOSS_TEST_DATA "/training.json")).at("runs").at("sgd lr=0.05");

    xloss::strategy::mirrored replicas{GENERATE(1, 2, 8)};
    const training result = train(replicas, training_set);

    REQUIRE(result.step_losses.size() == 200);
    for (std::size_t step = 0; step < 200; ++step) {
        CAPTURE(replicas.size(), step);
        REQUIRE(std::abs(result.step_losses[step] - expected.at("step_loss").at(step).get<double>()) < 1e-4);
    }
    CHECK(std::reduce(result.last_shards.begin(), result.last_shards.end()) == 17);
    CHECK(std::abs(accuracy(result.model, test_set) - expected.at("test_accuracy").get<double>()) < 5e-4);
}

TEST_CASE("a missing data set is named") {
    CHECK_THROWS_WITH(read_test_set(XLOSS_TEST_DATA), Catch::Contains("t10k-images-idx3-ubyte.gz"));
}
