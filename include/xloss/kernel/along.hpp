#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <xloss/kernel/row_pass.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The layout for wide rows: a pass runs along each row of a block, and the block's row values lie across
/// the lanes. The order in which a row's elements are added depends on its width alone.
template <class Frame>
class along_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using part = simd::lanes<T>;

public:
    using vector = simd::lanes<T, 2>;

    static constexpr std::size_t most_rows = partial_totals<op::sum, T>::most_rows;

    struct memory {};

    XLOSS_INLINE along_rows(const Frame& call, const chunk<T>& rows, memory& /*buffers*/)
        : block_rows_(rows_in_block(call.width)),
          plane_((call.width + part::size - 1) / part::size * part::size),
          scratch_(Frame::kept == 0 ? nullptr : simd::scratch<T>(block_rows_ * Frame::kept * plane_)),
          streams_(may_stream && rows.past_cache && can_stream(call)) {
        if (rows.unweighted) return;
        // The passes skip the rows that do not count.
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            using port = typename Frame::template port_of<Input>;
            if constexpr (!port::adds) {
                clear_unweighted(call.weights, rows.rows, call.gradients[Input], call.width,
                                 sizeof(typename port::gradient));
            }
        });
    }

    static constexpr bool mixes_rows() { return false; }
    static XLOSS_INLINE std::size_t padded(std::size_t rows) { return rows; }
    static XLOSS_INLINE std::size_t width(const Frame& call) { return call.width; }

    XLOSS_INLINE std::size_t begin(const Frame& /*call*/, std::size_t /*first*/, std::size_t left) const {
        return std::min(block_rows_, left);
    }

    /// Each row's element of an input in the column that `labels` names. Lanes past `rows` hold 0.
    template <int Input>
    static XLOSS_INLINE vector gather(const Frame& call, std::size_t first, std::size_t from,
                                      std::size_t rows, const vector& labels) {
        T columns[vector::size];
        labels.store(columns);
        typename Frame::template port_of<Input>::element picked[vector::size]{};
        for (std::size_t lane = 0; lane < rows; ++lane) {
            const auto* const element =
                call.template input<Input>(first + from + lane) + static_cast<int>(columns[lane]);
            std::memcpy(picked + lane, element, sizeof *element);
        }
        return vector::load(picked);
    }

    template <int Pass>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows,
                            row_values<P, T, most_rows>& waiting) const {
        using reductions = members<P, group::reductions, Pass>;
        using pass = row_pass<Frame, Pass>;
        using streaming = row_pass<Frame, Pass, (may_stream && Pass == Frame::passes - 1)>;
        const auto over_block =
            streams_ ? streaming::template over_block<most_rows> : pass::template over_block<most_rows>;

        const row_block<T> block{first, rows, scratch_, plane_};
        pass_totals<P, T, reductions> found;
        bool is_last = false;
        for (std::size_t run = 0; !is_last; ++run) {
            const std::size_t begin = run * run_length;
            is_last = reductions::size() == 0 || call.width - begin < 2 * run_length;
            over_block(call, block, begin, is_last ? call.width : begin + run_length, waiting, found);
            each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(found).take(run, is_last, rows, get<Id>(waiting));
            });
        }
    }

private:
    /// A block this large stays in the first-level cache from one pass to the next, as does its scratch.
    static constexpr std::size_t block_elements = 32768 / std::max<std::size_t>(Frame::kept, 4) / sizeof(T);

    /// The columns that are added in sequence. Longer rows add such runs pairwise.
    static constexpr std::size_t run_length = 128 * part::size;

    /// A power of two, so that it fills the registers of the row values.
    static std::size_t rows_in_block(std::size_t width) {
        if (width >= 2 * run_length) return 1;
        // Cheap passes wait for memory, which stands idle during a long run of row arithmetic.
        constexpr std::size_t most = prefetching_pass<P> == none ? vector::size : most_rows;
        return std::bit_floor(std::clamp<std::size_t>(block_elements / width, 1, most));
    }

    /// Costly arithmetic hides the price of ordinary stores, so only a program without any streams.
    static constexpr bool may_stream = prefetching_pass<P> == none && Frame::stores_as_computed;

    /// Whether every store of a gradient is aligned for streaming, and none replaces an input, which is in
    /// the cache anyway.
    static XLOSS_INLINE bool can_stream(const Frame& call) {
        bool can = true;
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            const operand rows = call.gradients[Input];
            const std::size_t offsets = reinterpret_cast<std::uintptr_t>(rows.data) |
                                        (static_cast<std::size_t>(rows.stride) | call.width) * sizeof(T);
            can &= offsets % simd::stream_alignment == 0 && rows.data != call.inputs[Input].data;
        });
        return can;
    }

    std::size_t block_rows_;
    std::size_t plane_;
    T* scratch_;
    bool streams_;
};

}  // namespace xloss::detail::XLOSS_ISA
