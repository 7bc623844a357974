#pragma once

#include <concepts>
#include <cstdint>
#include <iostream>

#include <xloss/estimator/console.hpp>
#include <xloss/estimator/hook.hpp>

namespace xloss {

/// Has the chief print all values every so many steps, and each evaluation.
class log_values : public detail::printing_hook {
public:
    template <std::integral Count = int>
    explicit log_values(Count every_steps = 100, console out = std::clog)
        : printing_hook(out), period_(detail::positive_count("the steps between logs", every_steps)) {}

    void after_step(training& run) override {
        if (run.step() % period_ == 0) detail::print_values(out_, "step", run);
    }

private:
    std::uint64_t period_;
};

}  // namespace xloss
