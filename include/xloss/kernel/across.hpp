#pragma once

#include <cstddef>
#include <type_traits>

#include <xloss/kernel/narrow.hpp>
#include <xloss/kernel/totals.hpp>

namespace xloss::detail::XLOSS_ISA {

/// From a transposed block, each row's element in the column that its label names.
template <class Tile, class T>
[[gnu::noinline]] void gather_across(const T* block, std::size_t rows, std::size_t width, const T* labels,
                                     T* picked) {
    for (std::size_t row = 0; row < rows; row += Tile::size, block += width * Tile::size) {
        const Tile wanted = Tile::load(labels + row);
        Tile element = Tile::load(block);
        typename Tile::part_type number(0);
        for (std::size_t column = 1; column < width; ++column) {
            number = number + typename Tile::part_type(1);
            element =
                select(wanted == Tile::repeat(number), Tile::load(block + column * Tile::size), element);
        }
        element.store(picked + row);
    }
}

/// The general layout for narrow rows: each lane is a row, and a pass walks the columns of a transposed
/// block.
template <class Frame, bool Single>
class across_rows : public narrow_block<Frame, !Single, Single> {
    using base = narrow_block<Frame, !Single, Single>;
    using P = typename base::P;
    using T = typename base::T;

public:
    using typename base::tile, typename base::memory, typename base::spilled_values;

    XLOSS_INLINE across_rows(const Frame& call, const chunk<T>& rows, memory& buffers, bad_element& found)
        : base(call, rows, buffers, found) {}

    template <int Input>
    XLOSS_INLINE void gather(const Frame& call, std::size_t /*first*/, std::size_t rows, const T* labels,
                             T* picked) const {
        gather_across<tile>(this->sources_[Input], base::padded(rows), base::width(call), labels, picked);
    }

    template <int Stage>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows,
                            spilled_values& spilled) const {
        each(typename Frame::template passes_of<Stage>{},
             [&]<int Pass>(index<Pass>) XLOSS_INLINE_LAMBDA { walk<Pass>(call, first, rows, spilled); });
        if constexpr (Stage == Frame::stages - 1) this->close(call, first, rows);
    }

private:
    /// Where a row's first element lies in a transposed block.
    static XLOSS_INLINE std::size_t offset_of(std::size_t lane, std::size_t width) {
        return (lane - lane % tile::size) * width + lane % tile::size;
    }

    template <int Pass>
    XLOSS_INLINE void walk(const Frame& call, std::size_t first, std::size_t rows,
                           spilled_values& spilled) const {
        using reductions = members<P, group::reductions, Pass>;
        // Here each register of elements has totals of its own, which must leave room for the arithmetic.
        constexpr bool crowded = 2 * reductions::size() + 4 >= simd::register_count;
        using V = std::conditional_t<Single, tile,
                                     std::conditional_t<crowded, simd::lanes<T>, pass_lanes<P, T, Pass>>>;
        std::size_t lane = 0;
        do {
            totals<P, Pass, V> sums;
            sums.clear();
            std::size_t column = 0, offset = offset_of(lane, base::width(call));
            V number(0);
            do {
                this->template prefetch<Pass, V::size>(call, first,
                                                       lane * base::width(call) + column * V::size);
                local_registers<P, V, members<P, group::pass, Pass>> r;
                this->template step<Pass>(*r, offset, call.weights + first + lane,
                                          [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                                              if constexpr (instruction_of<P, Id>.code == op::column) {
                                                  return number;
                                              } else {
                                                  return V::load(get<Id>(spilled) + lane);
                                              }
                                          });
                sums.take(*r);
                offset += tile::size;
                number = number + V(1);
            } while (++column < base::width(call));
            each(reductions{}, [&]<int Id>(index<Id>)
                                   XLOSS_INLINE_LAMBDA { get<Id>(sums).store(get<Id>(spilled) + lane); });
        } while ((lane += V::size) < base::padded(rows));
    }
};

}  // namespace xloss::detail::XLOSS_ISA
