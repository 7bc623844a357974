#pragma once

// What every case may use. Cases are compiled and never linked, so declarations are enough.

#include <cmath>
#include <iostream>
#include <vector>

#include <xloss/xloss.hpp>

namespace xl = xloss;
using xl::truth, xl::pred, xl::logits, xl::probs, xl::label, xl::grad;
using xl::strategy::mirrored, xl::strategy::one_device;

extern xt::xtensor<float, 2> y, p, g;
extern xt::xtensor<int, 1> classes;
extern mirrored replicas;
extern mirrored::replica& replica;

struct foreign_strategy {
    static constexpr bool replicated = true;
    struct replica {
        using strategy_type = foreign_strategy;
    };
};
extern foreign_strategy::replica foreign_replica;

struct scaled_by_truth {
    static constexpr auto value(auto x) { return truth * x; }
    static constexpr auto derivative(auto /*x*/) { return truth; }
};
struct scaled {
    static constexpr auto value(auto x, auto factor) { return factor * x; }
    static constexpr auto derivative(auto x, auto factor) { return xl::partials(factor, x); }
};
