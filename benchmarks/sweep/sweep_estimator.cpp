#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <xloss/estimator.hpp>

#include "trial.hpp"

namespace sweep {
namespace {

/// A model that only copies its scores, so that most of a step's time is the loss's and the estimator's.
struct fixed_scores {
    const xt::xarray<float>* scores;
    std::vector<float> unused{0};

    void variables(xl::variable_visitor& visit) { visit("unused", unused); }
    auto forward(const auto& /*batch*/, xl::context& /*context*/) const {
        return xl::bundle(xl::logits = xt::xarray<float>(*scores));
    }
    void backward(const auto& /*batch*/, const auto& /*outputs*/, const auto& /*gradients*/,
                  fixed_scores& /*gradient*/) const {}
};

struct step_timer : xl::hook {
    void after_step(xl::training& /*run*/) override { watch.lap(); }

    stopwatch watch;
};

}  // namespace

/// An estimator takes long to compile, so this has one: for the cross-entropy of floats in a dense array.
double through_estimator(trial& t) {
    t.formula = t.element = 0;
    const bool channels_first = t.layout >= storage::channels_first;
    t.layout = channels_first ? storage::channels_first : storage::row_major;
    xt::xarray<float> scores(channels_first ? xt::xarray<float>::shape_type{t.entries, t.width, t.length}
                                            : xt::xarray<float>::shape_type{t.entries, t.length, t.width});
    std::ranges::copy(t.numbers<float>(), scores.data());
    const auto folder = std::filesystem::temp_directory_path() / ("xloss-sweep-" + std::to_string(getpid()));
    const xl::dataset data(t.entries, xl::global_batch_size(t.entries),
                           [&](const xl::batch_part& /*part*/) {
                               return xl::bundle(xl::label = t.label_view(),
                                                 xl::class_axis = channels_first ? 1 : 2);
                           },
                           {.shuffle = false});
    step_timer timer;
    xl::estimator(fixed_scores{&scores}, {.model_dir = folder, .log = nullptr},
                  xl::phase(xl::sgd{.learning_rate = 1}, std::get<0>(formulas)))
        .train(data, {.steps = repeats}, timer);
    std::filesystem::remove_all(folder);
    return timer.watch.seconds();
}

}  // namespace sweep
