#pragma once

#include <concepts>
#include <cstdint>
#include <iostream>

#include <xloss/estimator/console.hpp>
#include <xloss/estimator/hook.hpp>

namespace xloss {

/// Has the chief print all values every so many steps, and each evaluation.
class log_values : public hook {
public:
    template <std::integral Count = int>
    explicit log_values(Count every_steps = 100, console out = std::clog)
        : period_(detail::positive_count("the steps between logs", every_steps)), out_(out) {}

    void after_step(training& run) override {
        if (run.is_chief() && run.step() % period_ == 0)
            out_.line(detail::describe("step", run.step(), run.values()));
    }

    void after_evaluation(training& run) override {
        if (run.is_chief()) out_.line(detail::describe("evaluation at step", run.step(), run.values()));
    }

private:
    std::uint64_t period_;
    console out_;
};

}  // namespace xloss
