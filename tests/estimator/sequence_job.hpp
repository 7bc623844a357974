#pragma once

// A linear model of short sequences, with all that goes beyond a mean of rows: a formula with group and batch
// reductions, scalars that change, penalties, an optimizer of a user's own, and each kind of metric.
// sequence_reference.py has the same in PyTorch and scikit-learn.

#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <xloss/estimator.hpp>

namespace sequences {

namespace xl = xloss;
using xl::features, xl::label, xl::logits, xl::pred, xl::probs, xl::truth;
using table = xt::xarray<double>;

inline constexpr xl::input<"log_scale", xl::kind::scalar> log_scale{};
inline constexpr xl::input<"annealed", xl::kind::scalar> annealed{};
inline constexpr xl::input<"importance"> importance{};
inline constexpr xl::input<"tags"> tags{};
inline constexpr xl::input<"w"> each_weight{};

struct rmsprop {
    xl::schedule learning_rate = 0.05;
    double alpha = 0.9;
    double weight_decay = 0.2;
    std::vector<std::string> no_decay{"bias", "log_"};

    static constexpr std::array slots{"mean_square"};

    template <class V>
    auto direction(std::uint64_t /*updates*/) const {
        return [kept = xl::lanes_of<V>(alpha), epsilon = xl::lanes_of<V>(1e-3)](V gradient, V* state) {
            state[0] = gradient * gradient + kept * (state[0] - gradient * gradient);
            return gradient / (sqrt(state[0]) + epsilon);
        };
    }
};

struct linear {
    xt::xarray<double, xt::layout_type::column_major> slopes{{0.5, -0.25, 0.125}, {-1, 0.75, 0.25}};
    std::vector<float> bias{0.25, -0.5};
    double log_of_scale = 0.5;

    double bias_error = 0;  ///< the relative error of the bias's gradient
    std::function<void(const xl::context&)> on_forward{};

    void variables(xl::variable_visitor& visit) {
        visit("slopes", slopes);
        visit("bias", bias);
        visit("log_scale", log_of_scale);
    }

    /// Calls `visit(sequence, token, output, input)`.
    static void for_each_product(const table& x, auto visit) {
        for (std::size_t i = 0; i < x.shape(0) * 12; ++i) visit(i / 12, i / 6 % 2, i / 3 % 2, i % 3);
    }

    auto forward(const auto& batch, xl::context& context) const {
        if (on_forward) on_forward(context);
        const table& x = batch[features];
        table y(table::shape_type{x.shape(0), 2, 2}, 0.0);
        for_each_product(x, [&](auto s, auto t, auto o, auto i) {
            y(s, t, o) += slopes(o, i) * x(s, t, i) + (i == 0 ? bias[o] : 0);
        });
        return xl::bundle(pred = std::move(y));
    }

    void backward(const auto& batch, const auto& /*outputs*/, const auto& d, linear& gradient) const {
        for_each_product(batch[features], [&](auto s, auto t, auto o, auto i) {
            gradient.slopes(o, i) += d[pred](s, t, o) * batch[features](s, t, i);
            if (i == 0) gradient.bias[o] += static_cast<float>((1 + bias_error) * d[pred](s, t, o));
        });
    }
};

/// How often each label starts a sequence. Its names come with the data.
struct first_labels {
    std::map<int, double> counts;

    auto fields() { return std::tie(counts); }
    void add(const auto& batch, const auto& /*outputs*/, std::size_t entry) {
        ++counts[batch[label](entry, 0)];
    }
    void operator+=(const first_labels& other) {
        for (const auto& [first, count] : other.counts) counts[first] += count;
    }
    xl::named_values value() const {
        xl::named_values all;
        for (const auto& [first, count] : counts) all.emplace(std::to_string(first), count);
        return all;
    }
};

struct job {
    nlohmann::json expected = nlohmann::json::parse(std::ifstream(XLOSS_TEST_DATA "/sequences.json"));
    table x = read<double>("features", {22, 2, 3}), y = read<double>("truth", {22, 2, 2});
    table scores = read<double>("logits", {22, 2, 4}), chances = read<double>("probs", {22, 2, 4});
    table marks = read<double>("tags", {22, 2, 4}), weights = read<double>("importance", {22});
    xt::xarray<int> live = read<int>("mask", {22, 2}), labels = read<int>("label", {22, 2});

    linear model{};
    rmsprop rule{};
    std::string learned = "log_scale", penalised = "slopes";
    xl::remainder remainder = xl::remainder::keep;

    template <class T>
    xt::xarray<T> read(const char* name, const std::vector<std::size_t>& shape) const {
        auto array = xt::xarray<T>::from_shape(shape);
        for (std::size_t i = 0; i < array.size(); ++i) array.data()[i] = expected["data"][name].at(i);
        return array;
    }

    auto data() const {
        return xl::in_memory(xl::global_batch_size{8}, {.remainder = remainder, .shuffle = false},
                             features = x, truth = y, xl::mask = live, label = labels, logits = scores,
                             probs = chances, tags = marks, importance = weights);
    }

    auto fit() const {
        const auto error = sqrt(batch_mean(group_mean(xl::mean_squared_error(truth, pred))));
        return xl::head("fit", exp(-log_scale) * error + annealed * log_scale,
                        log_scale = xl::model_variable(learned), annealed = xl::cosine_decay(1, 6, -0.5));
    }

    auto ridge() const { return xl::head("ridge", xl::penalty(0.05 * square(each_weight), {penalised})); }

    auto on(auto& replicas, const std::filesystem::path& folder, xl::optional_count micro_batches) const {
        return xl::estimator(replicas, model,
                             {.model_dir = folder, .micro_batches = micro_batches, .log = nullptr},
                             xl::phase(rule, ridge(), fit(), xl::penalty(0.01 * square(each_weight))));
    }

    xl::named_values evaluate(const auto& estimator) const {
        constexpr auto micro = xl::average::micro, weighted = xl::average::weighted;
        const auto of_labels = [](const char* name, const auto& metric) {
            return xl::metric(name, metric, xl::weight = importance, xl::ignore_label = -1);
        };
        const auto weighed = [](const char* name, const auto& metric) {
            return xl::metric(name, metric, xl::weight = importance);
        };
        return estimator.evaluate(
            data(), xl::rmse(), weighed("weighted_rmse", xl::rmse()), weighed("r2", xl::r2()),
            of_labels("precision", xl::precision()), of_labels("recall", xl::recall(label, logits, weighted)),
            of_labels("f1", xl::f1()), of_labels("micro_f1", xl::f1(label, logits, micro)),
            of_labels("auc", xl::auc()), of_labels("confusion", xl::confusion_matrix(4)),
            of_labels("top_2", xl::top_k_accuracy(2)), weighed("tag_f1", xl::f1(tags, probs)),
            weighed("tag_precision", xl::precision(tags, probs, micro)),
            weighed("tag_auc", xl::auc(tags, probs)),
            weighed("tag_accuracy", xl::binary_accuracy(tags, logits)),
            xl::metric("batch_rmse", sqrt(batch_mean(xl::mean_squared_error(truth, pred)))),
            xl::metric("first", first_labels{}));
    }
};

}  // namespace sequences
