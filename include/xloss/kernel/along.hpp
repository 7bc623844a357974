#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/row_pass.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Zeroes the rows whose weight is 0.
template <class T>
[[gnu::noinline]] void clear_unweighted(const T* weights, std::size_t rows, operand gradient,
                                        std::size_t width, std::size_t element_size) {
    using V = simd::lanes<T, 4>;
    for (std::size_t first = 0; first < rows; first += V::size) {
        if (!any(V::load(weights + first) == V(0))) continue;
        for (std::size_t row = first; row < std::min(first + V::size, rows); ++row) {
            if (weights[row] == 0)
                std::memset(gradient.from_row(row, element_size).data, 0, width * element_size);
        }
    }
}

/// Each row's element in the column that its label names, and zeros up to a multiple of a `row_vector`.
template <class S, class T>
[[gnu::noinline]] void gather_along(const S* row, std::ptrdiff_t stride, std::size_t rows, const T* labels,
                                    T* picked) {
    using V = row_vector<T>;
    for (std::size_t first = 0; first < rows; first += V::size) {
        S elements[V::size]{};
        for (std::size_t i = first; i < std::min(first + V::size, rows); ++i) {
            std::memcpy(static_cast<void*>(elements + (i - first)),
                        row + static_cast<std::ptrdiff_t>(i) * stride + static_cast<int>(labels[i]),
                        sizeof(S));
        }
        V::load(elements).store(picked + first);
    }
}

/// The layout for wide rows: a pass runs along each row of a block, and the block's row values lie across
/// the lanes. The order in which a row's elements are added depends on its width alone.
template <class Frame>
class along_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using part = simd::lanes<T>;

public:
    static constexpr bool is_one_loop = false;
    using spilled_values = row_values<P, T>;

    struct memory {
        std::array<block_buffer<T>, Frame::scratch_size - Frame::cross_stage> in_stage;
    };

    XLOSS_INLINE along_rows(const Frame& call, const chunk<T>& rows, memory& buffers, bad_element& found)
        : memory_(buffers),
          found_(found),
          plane_((call.width + part::size - 1) / part::size * part::size),
          streams_(may_stream && rows.past_cache && !replaces_an_input(call) && is_aligned(call)),
          borrows_(may_borrow && !streams_ && !replaces_an_input(call)),
          block_rows_(rows_in_block()),
          scratch_(Frame::cross_stage == 0 ? 0 : block_rows_ * plane_ * (Frame::cross_stage - borrows_)) {
        if (rows.unweighted) return;
        // The passes skip the rows that do not count.
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            using port = typename Frame::template port_of<Input>;
            if constexpr (!port::adds) {
                clear_unweighted(call.weights, rows.rows, call.gradients[Input], call.width,
                                 sizeof(typename port::gradient));
            }
        });
    }

    static XLOSS_INLINE std::size_t padded(std::size_t rows) { return rows; }

    XLOSS_INLINE std::size_t begin(const Frame& /*call*/, std::size_t /*first*/, std::size_t left) const {
        return std::min(block_rows_, left);
    }

    template <int Input>
    static XLOSS_INLINE void gather(const Frame& call, std::size_t first, std::size_t rows, const T* labels,
                                    T* picked) {
        gather_along(call.template input<Input>(first), call.inputs[Input].stride, rows, labels, picked);
    }

    template <int Stage>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows,
                            spilled_values& spilled) const {
        using reductions = members<P, group::reductions, P::value.schedule.first_pass[Stage + 1] - 1>;
        simd::local<pass_totals<P, T, reductions>, stack_bytes::partial_totals> storage;
        auto& results = *storage;
        bool is_last = false;
        for (std::size_t run = 0; !is_last; ++run) {
            const std::size_t begin = run * run_length<T>;
            is_last = !comes_in_runs<T>(call.width - begin);
            const row_block<Frame> block{rows,
                                         begin,
                                         is_last ? call.width - begin : run_length<T>,
                                         plane_,
                                         cross_stage_places(call, first, begin),
                                         memory_.in_stage.data()};
            Frame arrays = call;
            arrays.advance(first, begin);
            each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                if constexpr (Stage == 0 && Frame::template is_checked<Input>)
                    check_input<Input>(found_, call, first, rows, begin, block.columns);
            });
            each(typename Frame::template passes_of<Stage>{}, [&]<int Pass>(index<Pass>) XLOSS_INLINE_LAMBDA {
                if constexpr (may_stream && Pass == Frame::passes - 1) {
                    if (streams_)
                        return row_pass<Frame, Pass, true>::over_block(arrays, block, spilled, results);
                }
                row_pass<Frame, Pass>::over_block(arrays, block, spilled, results);
            });
            each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(results).take(run, is_last, rows, get<Id>(spilled));
            });
        }
    }

private:
    /// Costly arithmetic hides the price of ordinary stores, so only a light program streams its gradients.
    static constexpr bool may_stream =
        simd::has_non_temporal_stores && is_light<P> && Frame::stores_as_computed;

    /// The first value that outlives a stage can wait in a gradient's buffer, which saves a row of cache.
    static constexpr bool may_borrow = Frame::cross_stage != 0 && Frame::stores_as_computed;

    XLOSS_INLINE std::array<operand, Frame::cross_stage> cross_stage_places(const Frame& call,
                                                                            std::size_t first,
                                                                            std::size_t column) const {
        std::array<operand, Frame::cross_stage> places;
        T* next = scratch_.data();
        for (std::size_t place = borrows_; place != Frame::cross_stage; ++place, next += block_rows_ * plane_)
            places[place] = {next + column, static_cast<std::ptrdiff_t>(plane_)};
        if constexpr (may_borrow) {
            each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                if (borrows_)
                    places[0] = {call.template gradient<Input>(first) + column, call.gradients[Input].stride};
            });
        }
        return places;
    }

    /// A power of two, so that it fills the registers of the row values.
    XLOSS_INLINE std::size_t rows_in_block() const {
        // A block stays in the first-level cache from one pass to the next, as does its scratch. One that is
        // streamed is smaller still, so that reading and writing overlap.
        const std::size_t bytes =
            streams_ && Frame::stages > 1 ? 4096 : 32768 / std::max<std::size_t>(Frame::scratch_size, 4);
        // Cheap passes wait for memory, which stands idle during a long run of row arithmetic between them.
        constexpr std::size_t most =
            is_light<P> && Frame::stages > 1 ? row_vector<T>::size : partial_totals<op::sum, T>::most_rows;
        if (comes_in_runs<T>(plane_)) return 1;
        return std::bit_floor(std::clamp<std::size_t>(bytes / sizeof(T) / plane_, 1, most));
    }

    /// Whether the gradients are aligned to their elements, which an array in a mapped file may not be.
    static XLOSS_INLINE bool is_aligned(const Frame& call) {
        std::uintptr_t addresses = 0;
        each(typename Frame::dense_gradients{}, [&](int input) XLOSS_INLINE_LAMBDA {
            addresses |= reinterpret_cast<std::uintptr_t>(call.gradients[input].data);
        });
        return addresses % sizeof(T) == 0;
    }

    /// Such a gradient is in the cache anyway, and its buffer is not free before the last pass.
    static XLOSS_INLINE bool replaces_an_input(const Frame& call) {
        bool replaces = false;
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            replaces |= call.gradients[Input].data == call.inputs[Input].data;
        });
        return replaces;
    }

    memory& memory_;
    bad_element& found_;
    std::size_t plane_;
    bool streams_, borrows_;
    std::size_t block_rows_;
    simd::scratch<T> scratch_;
};

}  // namespace xloss::detail::XLOSS_ISA
