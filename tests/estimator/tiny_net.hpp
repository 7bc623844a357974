#pragma once

// A model and a data set small enough to train in microseconds, with one of each kind of variable.
// reference.py has the same in PyTorch.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <xloss/estimator.hpp>

namespace toy {

namespace xl = xloss;
using table = xt::xarray<float>;

inline constexpr std::size_t inputs = 5, classes = 3;
inline constexpr xl::input<"has_size"> has_size{};
inline constexpr xl::input<"saved"> saved{};

/// What goes wrong in one phase of one step, counted from 1.
struct fault {
    enum {
        none,
        nan_loss,
        infinite_gradient,
        huge_float,
        huge_double,
        wrong_shape,
        held_out_label
    } kind = none;
    std::uint64_t step = 0;
    std::string phase = "body";
};

struct activations {
    table hidden, kept, scores, size;
    bool faulty = false;
};

struct net {
    explicit net(std::size_t width);

    void variables(xl::variable_visitor& visit);

    auto forward(const auto& batch, xl::context& context) const {
        activations found = activate(batch[xl::features], context);
        return xl::bundle(xl::logits = found.scores, xl::pred = found.size, saved = found);
    }

    template <class Gradients>
    void backward(const auto& batch, const auto& outputs, const Gradients& of, net& gradient) const {
        const table* of_size = nullptr;
        if constexpr (Gradients::has(xl::pred)) of_size = &of[xl::pred];
        differentiate(batch[xl::features], outputs[saved], of[xl::logits], of_size, gradient);
    }

    activations activate(const table& x, xl::context& context) const;
    void differentiate(const table& x, const activations& found, const table& of_scores, const table* of_size,
                       net& gradient) const;

    xt::xarray<float, xt::layout_type::column_major> first;
    xt::xarray<double> second;
    std::vector<float> bias = std::vector<float>(classes), mean = std::vector<float>(inputs);
    float temperature = 2;
    std::int64_t marks = 0;

    double dropout = 0;
    toy::fault fault;
    std::function<void(const xl::context&)> on_forward;
};

/// Rows have weights, some labels are ignored, and only some rows have a size to predict.
struct examples {
    explicit examples(std::size_t count);

    auto batches(std::size_t size, const xl::dataset_options& options) const {
        return xl::in_memory(xl::global_batch_size(size), options, xl::features = x, xl::label = labels,
                             xl::weight = weights, xl::truth = sizes, has_size = sized);
    }

    table x, sizes;
    std::vector<int> labels;
    std::vector<double> weights;
    std::vector<bool> sized;
};

/// The sum of feature 0, over the examples that it is shown.
struct feature_sum {
    double total = 0;

    void add(const auto& batch, const auto& /*outputs*/, std::size_t entry) {
        total += batch[xl::features](entry, 0);
    }
    void operator+=(const feature_sum& other) { total += other.total; }
    double value() const { return total; }
};

}  // namespace toy
