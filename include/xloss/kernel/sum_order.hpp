#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <xloss/kernel/pass.hpp>
#include <xloss/support/function_ref.hpp>

// The order in which a row's terms are added. It is what suits a contiguous row of that width, and the
// columnar layout follows it, so a result does not depend on how an array lies in memory.
//
// The columns are dealt out to chains. Each chain is added from first to last, and the chains' totals are the
// leaves of a binary tree. This is a wide row of 23 columns, for registers of 4 lanes:
//
//     chains      0 8 16   4 12     1 9 17   20 5 13   2 10 18   21 6 14   3 11 19   22 7 15
//     tree           \______/          \________/         \_________/         \_________/
//                        \_________________/                    \___________________/

namespace xloss::detail::XLOSS_ISA {

enum class sum_order : std::uint8_t {
    sequential,  ///< one chain
    flat,        ///< that of `simd::sum_rows`
    wide         ///< that of `wide_pass`
};

/// A long row is cut into runs of this many columns, whose totals are added pairwise.
template <class T>
inline constexpr std::size_t run_length = 128 * simd::lanes<T>::size;

/// Whether these columns make more than one run. The last run takes up to twice the length.
template <class T>
constexpr bool comes_in_runs(std::size_t columns) {
    return columns >= 2 * run_length<T>;
}

/// Some consecutive terms of a chain. Totals lie in numbered slots, of which the first are a stack.
struct chain_piece {
    static constexpr std::size_t no_slot = SIZE_MAX;

    std::size_t first, step, count;  ///< its columns
    std::size_t next;                ///< the first column of the following piece
    std::size_t from;                ///< the slot of the chain's total so far, if it has one
    std::size_t to, merges;  ///< the total takes in those of `merges` slots from `to` on, and goes there
};

/// Visits the chains of a row in pieces of up to `most` columns. The last leaves the row's total in slot 0.
/// The chains take turns, so that the columns come roughly in order.
template <class T>
class chain_walker {
public:
    static constexpr std::size_t slots(sum_order order, std::size_t width) {
        return most_depth(width) + (order == sum_order::wide ? 2 * lanes : block);
    }

    [[gnu::noinline]] static void walk(sum_order order, std::size_t width, std::size_t most,
                                       function_ref<void(const chain_piece&)> visit) {
        chain_walker walker(order, width, most, visit);
        std::size_t first = 0;
        for (; order == sum_order::wide && comes_in_runs<T>(width - first); first += run_length<T>)
            walker.add_run(first, first + run_length<T>);
        walker.add_run(first, width);
        walker.hold({});
    }

private:
    static constexpr std::size_t lanes = simd::lanes<T>::size, block = 16 / sizeof(T);

    static constexpr std::size_t most_depth(std::size_t width) {
        return static_cast<std::size_t>(std::bit_width(4 * lanes * (width / run_length<T> + 1)));
    }

    chain_walker(sum_order order, std::size_t width, std::size_t most,
                 function_ref<void(const chain_piece&)> visit)
        : is_wide_(order == sum_order::wide),
          group_(is_wide_                                     ? lanes
                 : order == sum_order::flat && width >= block ? block
                                                              : 1),
          width_(width),
          most_(most),
          visit_(visit) {}

    /// Columns come in groups, and a tail steps back to end with the row. A wide row adds that first, to the
    /// second of its two registers, and a flat one last.
    void add_run(std::size_t begin, std::size_t end) {
        const std::size_t chains = is_wide_ ? 2 * group_ : group_, whole = end & ~(group_ - 1);
        const std::size_t first_own = most_depth(width_);
        const int shift = std::countr_zero(chains);
        for (std::size_t window = begin; window < whole; window += chains * most_) {
            const bool is_last = whole - window <= chains * most_;
            for (std::size_t chain = 0; chain < chains; ++chain) {
                const std::size_t lane = is_wide_ ? chain / 2 : chain, tail = end - group_ + lane;
                const std::size_t first = window + lane + (is_wide_ ? chain % 2 * group_ : 0);
                const std::size_t own = first_own + chain;
                std::size_t from = window == begin ? chain_piece::no_slot : own;
                const auto add = [&](std::size_t column, std::size_t count) {
                    hold({column, chains, count, 0, std::exchange(from, own), own, 0});
                };
                if (is_wide_ && tail >= whole && chain % 2 != 0 && window == begin) add(tail, 1);
                add(first, is_last ? (whole + chains - 1 - first) >> shift : most_);
                if (!is_wide_ && tail >= whole && is_last) add(tail, 1);
                if (is_last) end_chain(end == width_ && chain + 1 == chains);
            }
        }
    }

    /// Totals merge as a binary counter carries.
    void end_chain(bool ends_row) {
        held_.merges = ends_row ? depth_ : static_cast<std::size_t>(std::countr_one(ended_++));
        held_.to = depth_ - held_.merges;
        depth_ = held_.to + 1;
    }

    /// Visits the piece before this one, which is complete only now.
    XLOSS_INLINE void hold(const chain_piece& piece) {
        held_.next = piece.first;
        if (held_.step != 0) visit_(held_);
        held_ = piece;
    }

    bool is_wide_;
    std::size_t group_, width_, most_;
    function_ref<void(const chain_piece&)> visit_;
    chain_piece held_{};
    std::size_t depth_ = 0, ended_ = 0;
};

}  // namespace xloss::detail::XLOSS_ISA
