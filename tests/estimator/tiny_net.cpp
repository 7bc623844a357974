#include "tiny_net.hpp"

#include <cmath>
#include <limits>
#include <random>

namespace toy {
namespace {

float wave(std::size_t i, std::size_t j, double phase) {
    return static_cast<float>(std::sin(phase + static_cast<double>(i * i % 101 + 3 * j * (i + 1))));
}

}  // namespace

net::net(std::size_t width)
    : first(xt::zeros<float>({width, inputs})), second(xt::zeros<double>({classes, width})) {
    for (std::size_t h = 0; h < width; ++h) {
        for (std::size_t i = 0; i < inputs; ++i) first(h, i) = wave(h, i, 0.5);
        for (std::size_t c = 0; c < classes; ++c) second(c, h) = wave(c, h, 1.5) / static_cast<double>(width);
    }
}

void net::variables(xl::variable_visitor& visit) {
    visit("body/first", first);
    visit("body/mean", mean, xl::moving_average(0.9));
    visit("top/second", second);
    visit("top/bias", bias);
    visit("temperature", temperature, xl::non_trainable);
    visit("marks", marks, xl::non_trainable);
}

activations net::activate(const table& x, xl::context& context) const {
    const std::size_t rows = x.shape(0), width = first.shape(0);
    if (on_forward) on_forward(context);
    const bool training = context.mode == xl::mode::train;
    activations found{xt::zeros<float>({rows, width}), xt::zeros<float>({rows, width}),
                      xt::zeros<float>({rows, classes}), xt::zeros<float>({rows, std::size_t{1}})};
    std::bernoulli_distribution drops(training ? dropout : 0);
    for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t h = 0; h < width; ++h) {
            float sum = 0;
            for (std::size_t i = 0; i < inputs; ++i) sum += first(h, i) * x(r, i);
            found.kept(r, h) = drops(context.random) ? 0 : 1;
            found.hidden(r, h) = found.kept(r, h) * std::tanh(sum);
            found.size(r, 0) += found.hidden(r, h) / static_cast<float>(width);
        }
        for (std::size_t c = 0; c < classes; ++c) {
            double sum = bias[c];
            for (std::size_t h = 0; h < width; ++h) sum += second(c, h) * found.hidden(r, h);
            found.scores(r, c) = static_cast<float>(sum) * temperature;
        }
    }
    // Only one micro-batch, and so one replica, meets the fault.
    found.faulty = training && context.step + 1 == fault.step && context.phase == fault.phase &&
                   context.part.index() == 1;
    if (found.faulty && fault.kind == fault::nan_loss)
        found.scores.fill(std::numeric_limits<float>::quiet_NaN());
    return found;
}

void net::differentiate(const table& x, const activations& found, const table& of_scores,
                        const table* of_size, net& gradient) const {
    const std::size_t width = first.shape(0);
    for (std::size_t r = 0; r < x.shape(0); ++r) {
        for (std::size_t i = 0; i < inputs; ++i) gradient.mean[i] += x(r, i);
        for (std::size_t c = 0; c < classes; ++c) gradient.bias[c] += temperature * of_scores(r, c);
        for (std::size_t h = 0; h < width; ++h) {
            const float active = found.hidden(r, h);
            double of_hidden = of_size ? (*of_size)(r, 0) / static_cast<double>(width) : 0;
            for (std::size_t c = 0; c < classes; ++c) {
                gradient.second(c, h) += temperature * of_scores(r, c) * active;
                of_hidden += temperature * of_scores(r, c) * second(c, h);
            }
            const float of_sum = static_cast<float>(of_hidden) * found.kept(r, h) * (1 - active * active);
            for (std::size_t i = 0; i < inputs; ++i) gradient.first(h, i) += of_sum * x(r, i);
        }
    }
    gradient.bias = std::vector<float>(gradient.bias);  // which moves it in memory
    if (found.faulty && fault.kind == fault::wrong_shape) gradient.bias.resize(classes + 1);
    if (found.faulty && fault.kind == fault::huge_float) gradient.bias = {3e37F, -4e37F, 0};
    if (found.faulty && fault.kind == fault::huge_double) gradient.second(1, 0) = -1e300;
    if (found.faulty && fault.kind == fault::infinite_gradient) {
        gradient.first(0, 0) = gradient.bias[0] = std::numeric_limits<float>::infinity();
    }
}

examples::examples(std::size_t count)
    : x(xt::zeros<float>({count, inputs})), sizes(xt::zeros<float>({count, std::size_t{1}})) {
    for (std::size_t r = 0; r < count; ++r) {
        for (std::size_t i = 0; i < inputs; ++i) x(r, i) = wave(r, i, 0);
        labels.push_back(r % 7 == 3 ? -1 : x(r, 0) > 0.3F ? 0 : x(r, 1) > 0 ? 1 : 2);
        weights.push_back(0.5 + 0.25 * static_cast<double>(r % 4));
        sizes(r, 0) = x(r, 2) * x(r, 3);
        sized.push_back(r % 3 != 0);
    }
}

}  // namespace toy
