#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/optim/adamw.h>

#include <xloss/torch_estimator.hpp>

#include "libtorch.hpp"
#include "storage/files.hpp"
#include "temporary_folder.hpp"

#if __has_include(<mpi.h>)
#include <xloss/mpi.hpp>
#endif

namespace modules {
namespace {

namespace nn = torch::nn;
using Catch::Contains;
using xl::features, xl::label, xl::logits, xl::pred;

constexpr auto entropy = xl::sparse_categorical_crossentropy(label, logits);

/// 20 examples at 8 a batch, in order.
struct job {
    bool normalises = false;
    std::optional<double> momentum = 0.1;
    double dropout = 0;
    torch::Tensor x = (torch::manual_seed(1), torch::randn({5, 20}).t()), y = torch::randint(3, {20});

    nn::Sequential operator()() const {
        nn::Sequential net(nn::Linear(nn::LinearOptions(5, 6).bias(!normalises)));
        if (normalises) net->push_back("norm", nn::BatchNorm1d(nn::BatchNormOptions(6).momentum(momentum)));
        net->extend(*nn::Sequential(nn::Tanh(), nn::Dropout(dropout), nn::Linear(6, 3)));
        return net;
    }

    nn::Sequential initial() const { return torch::manual_seed(2), (*this)(); }

    auto data() const {
        return xl::in_memory(xl::global_batch_size{8}, {.shuffle = false}, features = xl::as_view<float>(x),
                             label = xl::as_view<std::int64_t>(y));
    }

    auto on(auto& replicas, const temporary_folder& folder, int micro_batches) const {
        torch::manual_seed(2);
        return xl::estimator(replicas, xl::torch_model(*this),
                             {.model_dir = folder.path(), .micro_batches = micro_batches, .log = nullptr},
                             xl::phase(xl::adam{.learning_rate = 0.05, .weight_decay = 0.1}, entropy));
    }

    nn::Sequential trained_by_hand(int steps) const {
        nn::Sequential net = initial();
        torch::optim::AdamW optimizer(net->parameters(), torch::optim::AdamWOptions(0.05).weight_decay(0.1));
        for (int step = 0; step < steps; ++step) {
            const auto rows = [&](const torch::Tensor& all) {
                return all.slice(0, step % 3 * 8, step % 3 * 8 + 8);
            };
            optimizer.zero_grad();
            F::cross_entropy(net->forward(rows(x)), rows(y)).backward();
            optimizer.step();
        }
        return net;
    }
};

TEST_CASE("a module trains and predicts as in LibTorch's own loop") {
    job j;
    const auto [count, normalises, momentum] = GENERATE(table<int, bool, double>(
        {{1, false, 0}, {3, false, 0}, {8, false, 0}, {1, true, 0.1}, {1, true, 0}}));
    j.normalises = normalises;
    j.momentum = momentum == 0 ? std::nullopt : std::optional(momentum);
    xl::strategy::mirrored replicas{count};
    const temporary_folder folder;
    const auto trainer = j.on(replicas, folder, count);
    trainer.train(j.data(), {.max_steps = 7});

    nn::Sequential expected = j.trained_by_hand(7), found = trainer.trained_model().module();
    for (const auto& each : expected->named_parameters())
        CHECK(agree(found->named_parameters()[each.key()], each.value()));
    expected->eval();  // which reads the running statistics
    CHECK(agree(xl::to_tensor(trainer.predict(j.data(), logits)), expected->forward(j.x)));
}

TEST_CASE("running statistics move once a step, to the mean of the micro-batches'") {
    const job j{.normalises = true};
    xl::strategy::mirrored replicas{2};
    const temporary_folder folder;
    const auto trainer = j.on(replicas, folder, 2);
    trainer.train(j.data(), {.max_steps = 1});
    const torch::Tensor hidden = j.initial()[0]->as<nn::Linear>()->forward(j.x.slice(0, 0, 8));
    CHECK(agree(xl::to_tensor(trainer.variable_value("norm.running_mean")), 0.1 * hidden.mean(0)));
    CHECK(agree(xl::to_tensor(trainer.variable_value("norm.running_var")),
                0.9 + 0.1 * hidden.view({2, 4, 6}).var(1, /*unbiased=*/true).mean(0)));
}

TEST_CASE("with dropout and batch normalisation, any replicas and any resume give the same bits") {
    const auto weights = [](double dropout, int count, int first_steps) {
        const job j{.normalises = true, .dropout = dropout};
        xl::strategy::mirrored replicas{count};
        const temporary_folder folder;
        const auto trainer = j.on(replicas, folder, 2);
        const torch::Tensor generator = at::detail::getDefaultCPUGenerator().get_state();
        for (const int steps : {first_steps, 6}) trainer.train(j.data(), {.max_steps = steps});
        CHECK(generator.equal(at::detail::getDefaultCPUGenerator().get_state()));
        return files::contents(trainer.export_weights());
    };
    CHECK((weights(0.5, 1, 6) == weights(0.5, 2, 2)));
    CHECK((weights(0.5, 1, 6) != weights(0, 1, 6)));
}

/// It cannot be cloned, and has a tied, a frozen and an unused parameter, a sparse gradient and two outputs.
struct awkward : nn::Module {
    nn::Embedding table = register_module("table", nn::Embedding(nn::EmbeddingOptions(3, 5).sparse(true)));
    nn::Linear first = register_module("first", nn::Linear(5, 3)), tied = register_module("tied", first);
    torch::Tensor frozen = register_parameter("frozen", torch::ones(3), /*requires_grad=*/false);
    torch::Tensor unused = register_parameter("unused", torch::ones(2));
    torch::Tensor calls = register_buffer("calls", torch::zeros(1));
};

TEST_CASE("a function of the batch may call any module, and check_gradient passes autograd") {
    const job j;
    bool counts = false;
    const auto call = [&](const std::shared_ptr<awkward>& net, const auto& batch) {
        if (counts) net->calls += 1;
        const torch::Tensor hidden = xl::to_tensor(batch[features]) + net->table(xl::to_tensor(batch[label]));
        return xl::bundle(logits = net->first(hidden) * net->frozen, pred = net->tied(hidden.tanh()));
    };
    const auto model = xl::torch_model([] { return std::make_shared<awkward>(); }, call);
    CHECK(xl::check_gradient(model, j.data(), entropy, mean(square(pred))).passed());

    const temporary_folder folder;
    const xl::estimator trainer(model, {.model_dir = folder.path(), .log = nullptr},
                                xl::phase(xl::sgd{}, entropy, mean(square(pred))));
    trainer.train(j.data(), {.max_steps = 2});
    CHECK(trainer.variable_names() == std::vector<std::string>{"frozen", "unused", "table.weight",
                                                               "first.weight", "first.bias", "calls"});
    CHECK(trainer.trained_model().module()->frozen.equal(torch::ones(3)));
    counts = true;
    CHECK_THROWS_WITH(trainer.train(j.data(), {.max_steps = 3}), Contains("forward changed \"calls\""));
}

TEST_CASE("a frozen module learns a temperature") {
    const job j;
    const auto make = [] {
        auto net = std::make_shared<awkward>();
        for (torch::Tensor& each : net->parameters()) each.requires_grad_(false);
        net->register_parameter("temperature", torch::ones({}));
        return net;
    };
    const auto call = [](const auto& net, const auto& batch) {
        return xl::bundle(logits = net->first(xl::to_tensor(batch[features])));
    };
    constexpr xl::input<"heat", xl::kind::scalar> heat;
    const temporary_folder folder;
    const xl::estimator trainer(
        xl::torch_model(make, call), {.model_dir = folder.path(), .log = nullptr},
        xl::phase(xl::sgd{}, xl::head("scaled", xl::sparse_categorical_crossentropy(label, logits / heat),
                                      heat = xl::model_variable("temperature"))));
    trainer.train(j.data(), {.max_steps = 2});
    CHECK(xl::to_tensor(trainer.variable_value("temperature")).item<float>() != 1);
}

TEST_CASE("a function that returns one module, a replaced layer and a view of another type, are refused") {
    const nn::Sequential only = job()();
    const auto model = xl::torch_model([&] { return only; });
    CHECK_THROWS_WITH(decltype(model)(model), Contains("must make a new module"));
    auto changed = xl::torch_model([] { return std::make_shared<awkward>(); });
    CHECK_FALSE(changed.module()->is_training());
    changed.module()->replace_module("first", nn::Linear(5, 7));
    CHECK_THROWS_WITH(decltype(changed)(changed), Contains("was replaced"));
    const torch::Tensor doubles = torch::ones(3, torch::kDouble);
    CHECK_THROWS_WITH(xl::as_view<float>(doubles), Contains("Float") && Contains("holds Double"));
}

#if __has_include(<mpi.h>)
TEST_CASE("a module on MPI ranks has the bits of one thread", "[.ranks]") {
    const job j{.normalises = true, .dropout = 0.5};
    const auto scores_on = [&](auto&& replicas) {
        const temporary_folder folder;
        const auto trainer = j.on(replicas, folder, 2);
        trainer.train(j.data(), {.max_steps = 4});
        return trainer.predict(j.data(), logits);
    };
    CHECK((scores_on(xl::strategy::multi_worker{MPI_COMM_WORLD, 1}) == scores_on(xl::strategy::mirrored{1})));
}
#endif

}  // namespace
}  // namespace modules
