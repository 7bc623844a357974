#pragma once

#include <utility>

#include "rig.hpp"

namespace toy {

inline auto make_estimator(auto& replicas, const job& settings) {
    constexpr auto entropy = xl::sparse_categorical_crossentropy(xl::label, xl::logits);
    const auto classes_head =
        xl::head("classes", xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT>(entropy),
                 xl::ignore_label = -1, xl::class_weight = std::vector{1.0, settings.class_weight, 0.5});
    const auto size_head = xl::head("size", xl::mean_squared_error(xl::truth, xl::pred), xl::mask = has_size);
    net model(settings.width);
    model.dropout = settings.dropout;
    model.fault = settings.fault;
    model.on_forward = settings.on_forward;
    return xl::estimator(replicas, model, settings.config,
                         xl::phase("body", settings.body, classes_head, size_head),
                         xl::phase("top", settings.top, xl::head("classes", entropy, xl::ignore_label = -1))
                             .every(settings.top_every));
}

template <class Strategy>
class rig_on final : public rig {
public:
    template <class... Args>
    explicit rig_on(const job& settings, Args... of_strategy)
        : settings_(settings),
          replicas_(of_strategy...),
          data_(settings.count),
          held_out_(settings.count),
          estimator_(make_estimator(replicas_, settings)) {
        if (settings.fault.kind == fault::held_out_label) held_out_.labels.back() = classes;
        if (settings.change_data) settings.change_data(data_);
        if (settings.change_held_out) settings.change_held_out(held_out_);
    }

    std::uint64_t train(const xl::train_length& length, const hooks& all) override {
        return estimator_.train(batches(), length, as_one(all));
    }

    xl::named_values train_and_evaluate(const xl::train_length& length, const hooks& all) override {
        return estimator_.train_and_evaluate(batches(), held_out_.batches(settings_.batch, settings_.order),
                                             length, accuracy(), as_one(all), sum());
    }

    xl::named_values evaluate(const xl::saved_weights& weights) override {
        return estimator_.evaluate(weights, batches(), accuracy(), sum());
    }

    table predict(const xl::saved_weights& weights) override {
        const auto unlabelled =
            xl::in_memory(xl::global_batch_size(settings_.batch), settings_.order, xl::features = data_.x);
        return estimator_.predict(weights, unlabelled, xl::logits);
    }

    std::filesystem::path export_weights(const xl::saved_weights& weights,
                                         const std::filesystem::path& to) override {
        return estimator_.export_weights(weights, to);
    }
    net trained_model(const xl::saved_weights& weights) override { return estimator_.trained_model(weights); }
    table variable_value(const std::string& name) override { return estimator_.variable_value(name); }
    std::vector<std::string> variable_names() override { return estimator_.variable_names(); }

private:
    auto batches() const { return data_.batches(settings_.batch, settings_.order); }
    static auto accuracy() {
        return xl::metric("accuracy", xl::metric("renamed", xl::accuracy()), xl::ignore_label = -1);
    }
    static auto sum() { return xl::metric("feature_sum", feature_sum{}); }

    /// It is const, so the estimator calls a copy.
    static const scripted as_one(const hooks& all) {
        const auto each = [&all](void (xl::hook::*point)(xl::training&)) {
            return [&all, point](xl::training& run) {
                for (xl::hook* one : all) (one->*point)(run);
            };
        };
        scripted joined;
        joined.on_begin = each(&xl::hook::begin);
        joined.on_before = each(&xl::hook::before_step);
        joined.on_after = each(&xl::hook::after_step);
        joined.on_evaluation = each(&xl::hook::after_evaluation);
        joined.on_end = each(&xl::hook::end);
        return joined;
    }

    job settings_;
    Strategy replicas_;
    examples data_, held_out_;
    decltype(make_estimator(replicas_, settings_)) estimator_;
};

}  // namespace toy
