// Trains a small convolutional net with LibTorch, on 1 and on 8 mirrored replicas.

#include <ATen/Parallel.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

#include <xloss/torch.hpp>

#include "fashion_mnist/dataset.hpp"

namespace {

namespace xl = xloss;
namespace nn = torch::nn;
using xl::label, xl::logits, xl::strategy::mirrored;

constexpr auto loss =
    xl::for_torch<torch::kFloat>(xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(
        xl::sparse_categorical_crossentropy(label, logits)));

struct tensors {
    explicit tensors(fashion_mnist::dataset data)
        : images(torch::from_blob(data.images.data(), {data.images.rows(), 1, 28, 28}).clone()),
          labels(torch::from_blob(data.labels.data(), {data.images.rows()}, torch::kUInt8).to(torch::kLong)) {
    }

    torch::Tensor images, labels;
};

nn::Sequential make_model() {
    return nn::Sequential(nn::Conv2d(1, 8, 5), nn::ReLU(), nn::MaxPool2d(2),   // 8 x 12 x 12
                          nn::Conv2d(8, 16, 5), nn::ReLU(), nn::MaxPool2d(2),  // 16 x 4 x 4
                          nn::Flatten(), nn::Linear(256, fashion_mnist::classes));
}

/// One epoch. Returns its mean loss, and leaves the same trained weights in each replica's model.
double train(mirrored& replicas, std::vector<nn::Sequential>& models, const tensors& data) {
    const xl::batch_plan plan(static_cast<std::size_t>(data.labels.size(0)), xl::global_batch_size{64},
                              {.shuffle_seed = 1});
    double result = 0;
    replicas.run([&](auto& replica) {
        nn::Sequential& model = models[replica.index()];
        const std::vector<torch::Tensor> parameters = model->parameters();
        xl::broadcast_parameters(replica, parameters);
        torch::optim::SGD optimizer(parameters, torch::optim::SGDOptions(0.03).momentum(0.9));
        xl::running_mean epoch;

        for (const xl::batch_step step : plan) {
            const std::vector<std::size_t> examples = step.for_replica(replica).examples();
            const torch::Tensor rows =
                torch::tensor(std::vector<std::int64_t>(examples.begin(), examples.end()));
            const torch::Tensor scores = model->forward(data.images.index_select(0, rows));
            const auto share = loss(replica, label = data.labels.index_select(0, rows), logits = scores);

            optimizer.zero_grad();
            share.backward();  // already divided by the whole batch's size, however unevenly the rows fall
            xl::all_reduce_gradients(replica, parameters);
            optimizer.step();
            replica.reduce(share, epoch);
        }
        if (replica.index() == 0) result = epoch.value();
    });
    return result;
}

double accuracy(nn::Sequential& model, const tensors& data) {
    const torch::NoGradGuard no_grad;
    return model->forward(data.images).argmax(1).eq(data.labels).to(torch::kDouble).mean().item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
    const char* folder = argc > 1 ? argv[1] : fashion_mnist::debian_folder;
    const tensors training_set(fashion_mnist::read_training_set(folder));
    const tensors test_set(fashion_mnist::read_test_set(folder));
    at::set_num_threads(1);  // the replicas are the parallelism

    std::puts("replicas  mean loss  test accuracy");
    for (const int count : {1, 8}) {
        torch::manual_seed(1);
        std::vector<nn::Sequential> models;
        for (int i = 0; i < count; ++i) models.push_back(make_model());
        mirrored replicas{count};
        const double mean_loss = train(replicas, models, training_set);
        std::printf("%8d  %9.4f  %13.4f\n", count, mean_loss, accuracy(models[0], test_set));
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
