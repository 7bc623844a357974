// Trains a LibTorch module on all of Fashion-MNIST, with the estimator. Run it again to resume.

#include <ATen/Parallel.h>
#include <torch/utils.h>

#include <cstdio>
#include <exception>

#include "convnet.hpp"
#include "fashion_mnist/train_options.hpp"

int main(int argc, char** argv) try {
    namespace xl = xloss;
    using namespace fashion_mnist;
    const train_options options = parse_options("a convolutional net", "examples/torch/run",
                                                {.micro_batches = 2, .epochs = 5}, argc, argv);
    const dataset training_images = read_training_set(options.data, 60000),
                  test_images = read_test_set(options.data);
    constexpr int epoch = 469;  // steps

    at::set_num_threads(1);  // the replicas are the parallelism
    torch::manual_seed(1);
    xl::strategy::mirrored replicas{options.replicas};
    const xl::estimator classifier(
        replicas, xl::torch_model(make_convnet),
        {.model_dir = options.model_dir,
         .micro_batches = options.micro_batches,
         .checkpoint_steps = options.checkpoint_steps},
        xl::phase(xl::adam{.learning_rate = xl::cosine_decay(0.003, options.epochs * epoch)},
                  xl::sparse_categorical_crossentropy(xl::label, xl::logits)));

    const xl::named_values result = classifier.train_and_evaluate(
        images_of(training_images, xl::global_batch_size(128)),
        images_of(test_images, xl::global_batch_size(500)), {.epochs = options.epochs}, xl::accuracy(),
        xl::f1(), xl::progress_bar(), xl::save_on_signal());

    std::printf("test accuracy %.2f%%, test loss %.6f\n", 100 * result["accuracy"], result["loss"]);
    std::printf("exported to %s\n", classifier.export_weights().c_str());
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
