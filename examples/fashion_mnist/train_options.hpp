#pragma once

#include <string>

#include "dataset.hpp"

namespace fashion_mnist {

struct train_options {
    std::string model_dir{};
    std::string data = debian_folder;
    int replicas = 1;
    int micro_batches = 8;
    int epochs = 20;
    int checkpoint_steps = 500;
};

/// `options` has the defaults of the `command` that trains this `model`. Ends the program after `--help` or a
/// wrong option.
train_options parse_options(const std::string& model, const char* command, train_options options, int argc,
                            char** argv);

}  // namespace fashion_mnist
