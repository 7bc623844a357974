// Usage: load_resnet SOURCE PREFIX TARGET
// Warm-starts the layers of a ResNet-18 of 10 classes from weights whose names start with PREFIX, prints the
// report, and writes the module's tensors for pretrained.py to compare.

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

#include <xloss/torch_estimator.hpp>

namespace {

namespace nn = torch::nn;

nn::Conv2d convolution(int in, int out, int size) {
    return nn::Conv2d(nn::Conv2dOptions(in, out, size).bias(false));
}

std::shared_ptr<nn::Module> make_resnet() {
    const auto add = [](nn::Module& parent, const std::string& name) {
        return parent.register_module(name, std::make_shared<nn::Module>());
    };
    auto net = std::make_shared<nn::Module>();
    net->register_module("conv1", convolution(3, 64, 7));
    net->register_module("bn1", nn::BatchNorm2d(64));
    for (int stage = 1, in = 64, out = 64; stage <= 4; ++stage, out *= 2) {
        const auto layer = add(*net, "layer" + std::to_string(stage));
        for (const char* name : {"0", "1"}) {
            const auto block = add(*layer, name);
            block->register_module("conv1", convolution(in, out, 3));
            block->register_module("conv2", convolution(out, out, 3));
            for (const char* norm : {"bn1", "bn2"}) block->register_module(norm, nn::BatchNorm2d(out));
            if (in != out)
                block->register_module("downsample",
                                       nn::Sequential(convolution(in, out, 1), nn::BatchNorm2d(out)));
            in = out;
        }
    }
    net->register_module("fc", nn::Linear(512, 10));
    return net;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) return 2;
    auto model = xloss::torch_model(make_resnet);
    std::cout << xloss::load_weights(model, argv[1], {.rename = {{argv[2], ""}}, .skip = {"fc."}}) << '\n';
    const xloss::detail::variable_list all(model);
    const xloss::detail::file_contents contents{{all.begin(), all.end()}, {}};
    xloss::detail::write_safetensors(argv[3], contents.stored(), {});
}
