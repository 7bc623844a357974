#pragma once

// An estimator of the tiny net behind a plain interface, so that it is compiled once for all the tests.

#include <filesystem>
#include <functional>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "storage/files.hpp"
#include "temporary_folder.hpp"
#include "tiny_net.hpp"

namespace toy {

using files::contents;

/// 50 examples at 16 a batch make epochs of 4 steps, the last with 2 examples.
struct job {
    xl::run_config config{.micro_batches = 4, .checkpoint_seconds = std::nullopt, .log = nullptr};
    int replicas = 1;
    std::size_t width = 8, count = 50, batch = 16;
    xl::dataset_options order{};
    double dropout = 0.2;
    xl::adam body{.learning_rate = 0.05};
    xl::sgd top{.learning_rate = 0.1, .momentum = 0.9};
    int top_every = 1;
    toy::fault fault{};
    double class_weight = 2;
    std::function<void(const xl::context&)> on_forward{};
    std::function<void(examples&)> change_data{}, change_held_out{};
};

using hooks = std::vector<xl::hook*>;

struct rig {
    virtual ~rig() = default;
    virtual std::uint64_t train(const xl::train_length& length, const hooks& all = {}) = 0;
    virtual xl::named_values train_and_evaluate(const xl::train_length& length, const hooks& all = {}) = 0;
    virtual xl::named_values evaluate(const xl::saved_weights& weights = xl::latest) = 0;
    virtual table predict(const xl::saved_weights& weights = xl::latest) = 0;
    virtual std::filesystem::path export_weights(const xl::saved_weights& weights = xl::latest,
                                                 const std::filesystem::path& to = {}) = 0;
    virtual net trained_model(const xl::saved_weights& weights = xl::latest) = 0;
    virtual table variable_value(const std::string& name) = 0;
    virtual std::vector<std::string> variable_names() = 0;
};

std::unique_ptr<rig> on_threads(const job& settings);

/// A job with a model directory and a log of its own.
struct trial : job {
    trial() {
        config.model_dir = folder.path() / "model";
        config.log = &log;
    }

    std::unique_ptr<rig> operator->() const { return on_threads(*this); }

    std::filesystem::path checkpoint(std::uint64_t step) const {
        return config.model_dir / xl::detail::checkpoint_name(step);
    }

    /// Oldest first.
    std::vector<std::uint64_t> checkpoints() const {
        std::vector<std::uint64_t> steps;
        for (const auto& [step, path] : xl::detail::checkpoints_in(config.model_dir))
            steps.insert(steps.begin(), step);
        return steps;
    }

    temporary_folder folder;
    std::ostringstream log;
};

/// A hook made of functions.
struct scripted : xl::hook {
    using action = std::function<void(xl::training&)>;
    action on_begin, on_before, on_after, on_evaluation, on_end;

    static void run_if_set(const action& act, xl::training& run) {
        if (act) act(run);
    }

    void begin(xl::training& run) override { run_if_set(on_begin, run); }
    void before_step(xl::training& run) override { run_if_set(on_before, run); }
    void after_step(xl::training& run) override { run_if_set(on_after, run); }
    void after_evaluation(xl::training& run) override { run_if_set(on_evaluation, run); }
    void end(xl::training& run) override { run_if_set(on_end, run); }
};

}  // namespace toy
