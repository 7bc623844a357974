#pragma once

#include <cstddef>
#include <span>
#include <tuple>
#include <vector>

#include <xloss/estimator/phase.hpp>
#include <xloss/estimator/values.hpp>

namespace xloss::detail {

/// Where a phase's losses are reported: each named head, and their sum if the phase has a name.
class loss_values {
public:
    template <class Phase>
    loss_values(named_values& values, const Phase& phase) {
        if (!phase.scope.name.empty()) sum_ = &add_value(values, phase.scope.report("loss"));
        const auto add = [&](const std::string& name) {
            heads_.push_back(name.empty() ? nullptr : &add_value(values, phase.scope.report(name)));
        };
        std::apply([&](const auto&... each) { (add(each.name), ...); }, phase.terms);
    }

    std::size_t size() const { return heads_.size(); }

    /// Reports the first `size()` losses, and returns their sum.
    double set(std::span<const double> losses) const {
        double sum = 0;
        for (std::size_t i = 0; i < heads_.size(); ++i) {
            if (heads_[i]) *heads_[i] = losses[i];
            sum += losses[i];
        }
        if (sum_) *sum_ = sum;
        return sum;
    }

private:
    double* sum_ = nullptr;
    std::vector<double*> heads_;
};

}  // namespace xloss::detail
