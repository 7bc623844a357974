#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include <xloss/kernel/narrow.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A reduction of each of a multiple of `Tile::size` rows that lie end to end.
template <op Code, class Tile, class T>
XLOSS_INLINE void reduce_rows(const T* terms, std::size_t rows, std::size_t width, T* results) {
    if constexpr (Code == op::sum) {
        simd::sum_rows<Tile>(terms, rows, width, results);
    } else {  // only a derivative that a user wrote brings one into a plain formula
        using part = typename Tile::part_type;
        for (std::size_t row = 0; row < rows; ++row) {
            part total(identity_of<Code, T>);
            for (std::size_t column = 0; column < width; ++column)
                total = execute<Code>(total, part(*terms++));
            results[row] = total.reg[0][0];
        }
    }
}

/// The layout for the narrow rows of a plain mean or sum, which does not care where an element lies. A pass
/// runs through a block as if it were one row. Only reductions cross the lanes, and what differs from row to
/// row.
template <class Frame>
class flat_rows : public narrow_block<Frame, false> {
    using base = narrow_block<Frame, false>;
    using P = typename base::P;
    using T = typename base::T;
    using buffer = typename base::buffer;

    /// The most buffers that a pass needs: one for each row value that it spreads over the elements, the
    /// weights included, and one for the terms of each reduction.
    template <int... Pass>
    static constexpr std::size_t most_spares(indices<Pass...> /*all*/) {
        return std::max({std::size_t{0}, members<P, group::varying, Pass>::size() +
                                             Frame::template writes_gradients<Pass> +
                                             members<P, group::reductions, Pass>::size()...});
    }

public:
    using typename base::tile, typename base::spilled_values;

    struct memory : base::memory {
        std::array<buffer, most_spares(std::make_integer_sequence<int, Frame::passes>{})> spares;
    };

    XLOSS_INLINE flat_rows(const Frame& call, const chunk<T>& rows, memory& buffers, bad_element& found)
        : base(call, rows, buffers, found),
          spares_(buffers.spares.data()),
          rows_differ_(!rows.unweighted || Frame::stages > 1) {}

    template <int Stage>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows,
                            spilled_values& spilled) const {
        each(typename Frame::template passes_of<Stage>{}, [&]<int Pass>(index<Pass>) XLOSS_INLINE_LAMBDA {
            walk<Pass>(call, first, base::padded(rows), spilled);
        });
        if constexpr (Stage == Frame::stages - 1) this->close(call, first, rows);
    }

private:
    template <int Pass>
    XLOSS_INLINE void walk(const Frame& call, std::size_t first, std::size_t rows,
                           spilled_values& spilled) const {
        using V = pass_lanes<P, T, Pass>;
        using varying = members<P, group::varying, Pass>;
        using reductions = members<P, group::reductions, Pass>;
        const std::size_t width = call.width;
        buffer* next = spares_;

        // Where the rows are alike, their first values serve every element.
        const auto by_element = [&](const T* by_row, buffer& spare) XLOSS_INLINE_LAMBDA -> const T* {
            if (!rows_differ_ || width == 1) return by_row;
            simd::spread_over_rows<tile>(by_row, rows, width, spare.data);
            return spare.data;
        };
        [[maybe_unused]] cells<const T*, varying> values;
        each(varying{}, [&]<int Id>(index<Id>)
                            XLOSS_INLINE_LAMBDA { get<Id>(values) = by_element(get<Id>(spilled), *next++); });
        constexpr bool writes = Frame::template writes_gradients<Pass>;
        const T* weights = nullptr;
        if constexpr (writes) weights = by_element(call.weights + first, *next++);

        [[maybe_unused]] cells<T*, reductions> terms;
        each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            const bool is_total = instruction_of<P, Id>.code == op::sum && width == 1;
            get<Id>(terms) = is_total ? get<Id>(spilled) : next++->data;
        });

        const std::size_t advance = rows_differ_ ? V::size : 0;
        for (std::size_t offset = 0, place = 0; offset < rows * width; offset += V::size, place += advance) {
            this->template prefetch<Pass, V::size>(call, first, offset);
            local_registers<P, V, members<P, group::pass, Pass>> r;
            this->template step<Pass>(*r, offset, writes ? weights + place : nullptr,
                                      [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                                          if constexpr (is_in(P::value, Id, group::varying, Pass)) {
                                              return V::load(get<Id>(values) + place);
                                          } else {
                                              return V(get<Id>(spilled)[0]);
                                          }
                                      });
            each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<instruction_of<P, Id>.operands[0]>(*r).store(get<Id>(terms) + offset);
            });
        }

        each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            if (get<Id>(terms) != get<Id>(spilled))
                reduce_rows<instruction_of<P, Id>.code, tile>(get<Id>(terms), rows, width, get<Id>(spilled));
        });
    }

    buffer* spares_;
    bool rows_differ_;
};

}  // namespace xloss::detail::XLOSS_ISA
