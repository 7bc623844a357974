#pragma once

#include <boost/mp11/algorithm.hpp>
#include <boost/mp11/list.hpp>
#include <boost/mp11/map.hpp>
#include <concepts>

#include <xloss/reduction/policies.hpp>

namespace xloss {

/// A strategy says whether a batch is split between replicas.
template <class Strategy>
concept strategy_policy = std::same_as<decltype(Strategy::replicated), const bool>;

namespace detail {

struct whole_batch {};
struct split_batch {};

template <strategy_policy Strategy>
using batch_layout = boost::mp11::mp_if_c<Strategy::replicated, split_batch, whole_batch>;

/// Each row is a reduction, then the layouts under which it gives the one-device answer.
// clang-format off
using reduction_rules = boost::mp11::mp_list<
    boost::mp11::mp_list<reduction::NONE,                   whole_batch, split_batch>,
    boost::mp11::mp_list<reduction::SUM,                    whole_batch, split_batch>,
    boost::mp11::mp_list<reduction::SUM_OVER_GLOBAL_BATCH,  whole_batch, split_batch>,
    boost::mp11::mp_list<reduction::SUM_OVER_GLOBAL_WEIGHT, whole_batch, split_batch>,
    boost::mp11::mp_list<reduction::SUM_OVER_BATCH_SIZE,    whole_batch>,
    boost::mp11::mp_list<reduction::AUTO,                   whole_batch>>;
// clang-format on

template <reduction_policy Reduction>
using rule_for = boost::mp11::mp_map_find<reduction_rules, Reduction>;

}  // namespace detail

/// Whether `Reduction` gives the one-device answer under `Strategy`.
template <class Reduction, class Strategy>
concept compatible = reduction_policy<Reduction> && strategy_policy<Strategy> &&
    boost::mp11::mp_contains<detail::rule_for<Reduction>, detail::batch_layout<Strategy>>::value;

}  // namespace xloss
