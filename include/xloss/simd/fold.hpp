#pragma once

#include <concepts>
#include <cstddef>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {

/// Combines two values of one register each, lane by lane.
template <class Op, class V>
concept fold_operation =
    std::is_invocable_r_v<typename V::part_type, Op&, typename V::part_type, typename V::part_type>;

/// Folds the registers of `a` into one, as op(op(0, 1), op(2, 3)).
template <any_lanes V, fold_operation<V> Op>
XLOSS_INLINE typename V::part_type fold_parts(const V& a, Op op) {
    if constexpr (V::parts == 1) {
        return a;
    } else if constexpr (V::parts == 2) {
        return op(a.part(0), a.part(1));
    } else {
        return op(op(a.part(0), a.part(1)), op(a.part(2), a.part(3)));
    }
}

namespace detail {

/// Folds `Count` rows into one register, which holds `V::size / Count` partial results for each.
template <std::size_t Count, any_lanes V, fold_operation<V> Op>
XLOSS_INLINE V fold_some_rows(const V* rows, Op& op) {
    if constexpr (Count == 1) {
        return *rows;
    } else {
        using moves = shuffle<typename V::value_type, typename V::arch>;
        constexpr std::size_t run = Count <= moves::block ? 1 : moves::block;
        constexpr std::size_t span = Count <= moves::block ? moves::block : V::size;
        const auto a = fold_some_rows<Count / 2>(rows, op).reg[0];
        const auto b = fold_some_rows<Count / 2>(rows + Count / 2, op).reg[0];
        return op(V{moves::template unzip<0, run, span>(a, b)}, V{moves::template unzip<1, run, span>(a, b)});
    }
}

/// Folds each run of `Count` lanes into its first.
template <std::size_t Count, any_lanes V, fold_operation<V> Op>
XLOSS_INLINE V fold_runs(const V& a, Op& op) {
    if constexpr (Count == 1) {
        return a;
    } else {
        using moves = shuffle<typename V::value_type, typename V::arch>;
        const V halves = fold_runs<Count / 2>(a, op);
        return op(halves, V{moves::template exchange<Count / 2>(halves.reg[0])});
    }
}

}  // namespace detail

/// Folds all lanes into one number: `fold_parts`, and then the tree of `fold_rows`.
template <any_lanes V, fold_operation<V> Op>
XLOSS_INLINE typename V::value_type fold_lanes(const V& a, Op op) {
    return detail::fold_runs<V::part_type::size>(fold_parts(a, op), op).reg[0][0];
}

/// Given `V::size` rows, lane r of the result is `op` folded over the lanes of `rows[r]`. Every row takes the
/// same balanced tree: op(op(op(0, 1), op(2, 3)), ...).
template <any_lanes V, fold_operation<V> Op>
requires(V::parts == 1) XLOSS_INLINE V fold_rows(const V* rows, Op op) {
    return detail::fold_some_rows<V::size>(rows, op);
}

}  // namespace xloss::simd::XLOSS_ISA
