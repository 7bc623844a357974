#include "train_options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace fashion_mnist {

train_options parse_options(const std::string& model, const char* command, train_options options, int argc,
                            char** argv) {
    CLI::App app("Trains " + model + " on Fashion-MNIST. Run it again to resume.", command);
    app.add_option("--model-dir", options.model_dir, "For checkpoints, summaries and the export")->required();
    app.add_option("--data", options.data, "The folder with the four .gz files")->capture_default_str();
    const auto add_count = [&](const char* name, int& count, const char* meaning, int most) {
        return app.add_option(name, count, meaning)->check(CLI::Range(1, most));
    };
    add_count("--replicas", options.replicas, "Threads", 1024)->capture_default_str();
    const auto* pieces = add_count("--micro-batches", options.micro_batches,
                                   "Pieces of a step. The default rises to a multiple of the replicas", 1024)
                             ->capture_default_str();
    add_count("--epochs", options.epochs, "Unless it stops early", 1000000)->capture_default_str();
    add_count("--checkpoint-steps", options.checkpoint_steps, "Steps between checkpoints", 1000000000)
        ->capture_default_str();
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        std::exit(app.exit(error));
    }
    if (pieces->empty())
        options.micro_batches = ((options.micro_batches - 1) / options.replicas + 1) * options.replicas;
    return options;
}

}  // namespace fashion_mnist
