#pragma once

#include <type_traits>

#include <xloss/reduction/rules.hpp>

namespace xloss::detail {

/// The handle that some strategy's `run` passes to its function, or a reference to one.
template <class Replica>
concept replica_of_any = strategy_policy<typename std::remove_cvref_t<Replica>::strategy_type>;

}  // namespace xloss::detail
