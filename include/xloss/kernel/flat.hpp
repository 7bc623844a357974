#pragma once

#include <cstddef>

#include <xloss/kernel/narrow.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The layout for the narrow rows of a plain mean or sum, which does not care where an element lies. A pass
/// runs through a block as if it were one row. Only the sums cross the lanes, and what depends on a weight.
template <class Frame>
class flat_rows : public narrow_block<Frame, false> {
    using base = narrow_block<Frame, false>;
    using P = typename base::P;
    using T = typename base::T;
    using tile = typename base::tile;
    using buffer = typename base::buffer;

    static_assert(Frame::stages <= 1);
    static constexpr int last = Frame::passes == 0 ? 0 : Frame::passes - 1;
    using sums = members<P, group::reductions, last>;
    using seeded = members<P, group::seeded, last>;

public:
    using typename base::waiting_values;

    struct memory : base::memory {
        cells<buffer, sums> terms;
        cells<buffer, seeded> factors;
        buffer weights;
    };

    XLOSS_INLINE flat_rows(const Frame& call, const chunk<T>& rows, memory& buffers, offence& found)
        : base(call, rows, buffers, found), memory_(buffers), weighted_(!rows.unweighted) {}

    template <int Stage>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows,
                            waiting_values& waiting) const {
        const std::size_t lanes = base::padded(rows), width = call.width;
        const auto by_element = [&](const T* by_row, buffer& spare) XLOSS_INLINE_LAMBDA -> const T* {
            if (!Frame::has_gradients || !weighted_ || width == 1) return by_row;
            simd::spread_over_rows<tile>(by_row, lanes, width, spare.data);
            return spare.data;
        };
        const T* const weights = by_element(call.weights + first, memory_.weights);
        cells<const T*, seeded> factors;
        each(seeded{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            get<Id>(factors) = by_element(get<Id>(waiting), get<Id>(memory_.factors));
        });
        cells<T*, sums> terms;
        each(sums{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            get<Id>(terms) = width == 1 ? get<Id>(waiting) : get<Id>(memory_.terms).data;
        });

        each(typename Frame::template passes_of<Stage>{}, [&]<int Pass>(index<Pass>) XLOSS_INLINE_LAMBDA {
            using V = pass_lanes<P, T, Pass>;
            const std::size_t advance = weighted_ ? V::size : 0;  // equal weights need no spreading
            for (std::size_t offset = 0, place = 0; offset < lanes * width;
                 offset += V::size, place += advance) {
                this->template prefetch<Pass, V::size>(call, first, offset);
                const auto r = this->template step<Pass, V>(offset, weights + place,
                                                            [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                                                                if constexpr (step_of<P, Id>.seeded) {
                                                                    return V::load(get<Id>(factors) + place);
                                                                } else {
                                                                    return V(get<Id>(waiting)[0]);
                                                                }
                                                            });
                each(members<P, group::reductions, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                    get<step_of<P, Id>.operands[0]>(r).store(get<Id>(terms) + offset);
                });
            }
        });

        each(sums{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            if (width != 1) simd::sum_rows<tile>(get<Id>(terms), lanes, width, get<Id>(waiting));
        });
        this->close(call, first, rows);
    }

private:
    memory& memory_;
    bool weighted_;
};

}  // namespace xloss::detail::XLOSS_ISA
