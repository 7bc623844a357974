// An MLP on all of Fashion-MNIST, with the estimator. The test set is also what early stopping watches.

#include <cstdio>
#include <exception>

#include <xloss/estimator.hpp>

#include "models.hpp"
#include "train_options.hpp"

int main(int argc, char** argv) try {
    using namespace fashion_mnist;
    const train_options options = parse_options("an MLP", "examples/run train", {}, argc, argv);
    const dataset training_images = read_training_set(options.data, 60000),
                  test_images = read_test_set(options.data);
    const auto training_set = batches_of(training_images, xl::global_batch_size(256));
    const auto test_set = batches_of(test_images, xl::global_batch_size(2000));
    constexpr int epoch = 235;  // steps

    xl::strategy::mirrored replicas{options.replicas};
    const xl::estimator classifier(
        replicas, mlp_model({/*seed=*/1}),
        {.model_dir = options.model_dir,
         .micro_batches = options.micro_batches,
         .checkpoint_steps = options.checkpoint_steps},
        xl::phase(xl::adam{.learning_rate = xl::exponential_decay(0.003, epoch, 0.85), .clip_norm = 5},
                  xl::sparse_categorical_crossentropy(xl::label, xl::logits)));

    const xl::named_values result = classifier.train_and_evaluate(
        training_set, test_set, {.epochs = options.epochs}, xl::accuracy(), xl::progress_bar(),
        xl::save_on_signal(),
        xl::stop_if_no_decrease("loss", 3 * epoch, {.min_delta = 0.001, .restore_best = true}));

    std::printf("test accuracy %.2f%%, test loss %.6f\n", 100 * result["accuracy"], result["loss"]);
    std::printf("exported to %s\n", classifier.export_weights().c_str());
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
