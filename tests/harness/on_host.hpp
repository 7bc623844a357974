#pragma once

#include <tuple>
#include <vector>

#include <xloss/xloss.hpp>

// Where a `named_call` keeps its arrays, and how it calls a loss. tests/cuda/on_device.hpp has the same
// names.

namespace harness::side {

inline constexpr bool is_host = true;

using precisions = std::tuple<float, double>;

template <class T>
using vector = std::vector<T>;

template <class T>
using view = xloss::view<T>;

auto call(const auto& loss, xloss::strategy::mirrored& replicas, const auto&... arguments) {
    return loss(replicas, arguments...);
}

}  // namespace harness::side
