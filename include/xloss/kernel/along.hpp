#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <xloss/kernel/frame.hpp>
#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail {

/// The layout for wide rows: a pass runs along each row of a block, and the block's row values share a
/// register, one a lane. The order in which a row's elements are added depends on its width alone.
template <class Frame>
class along_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using wide = simd::lanes<T, 4>;

public:
    using vector = simd::lanes<T>;

    XLOSS_INLINE explicit along_rows(const Frame& call)
        : padded_((call.width + lanes - 1) / lanes * lanes),
          block_rows_(Frame::passes <= 1 ? lanes
                                         : std::clamp<std::size_t>(block_elements / call.width, 1, lanes)),
          scratch_(Frame::kept == 0 ? nullptr : simd::scratch<T>(block_rows_ * Frame::kept * padded_)) {}

    XLOSS_INLINE std::size_t block_rows() const { return block_rows_; }

    template <int Pass, class Row>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows, Row& row) const {
        using broadcasts = members<P, group::broadcasts, Pass>;
        using sums = totals<P, Pass, vector>;

        cells<T[lanes], broadcasts> by_lane;
        each(broadcasts{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_condition(step_of<P, Id>.code)) {
                keep(get<Id>(row), vector(1)).store(get<Id>(by_lane));
            } else {
                get<Id>(row).store(get<Id>(by_lane));
            }
        });

        cells<vector[lanes], typename sums::ids> by_row;
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            sums total;
            total.clear();
            if (lane < rows && call.weights[first + lane] != 0) {
                one_row<Pass> walk{call, first + lane, scratch_ + lane * Frame::kept * padded_, padded_, {}};
                each(broadcasts{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                    get<Id>(walk.values) = get<Id>(by_lane)[lane];
                });
                walk.run(total);
            } else if (Pass == Frame::passes - 1 && lane < rows) {
                clear_gradients(call, first + lane);
            }
            each(typename sums::ids{},
                 [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA { get<Id>(by_row)[lane] = get<Id>(total); });
        }
        each(typename sums::ids{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            get<Id>(row) = simd::fold_rows(get<Id>(by_row), typename sums::template combine<Id>{});
        });
    }

private:
    static constexpr std::size_t lanes = vector::size;

    /// A block this large stays in the first-level cache from one pass to the next.
    static constexpr std::size_t block_elements = 8192 / sizeof(T);

    /// Columns that are added in sequence. Longer rows add such runs pairwise, so their sums do not drift.
    static constexpr std::size_t run_length = 32 * wide::size;

    static XLOSS_INLINE void clear_gradients(const Frame& call, std::size_t row) {
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            using port = typename Frame::template port_of<Input>;
            if constexpr (!port::adds)
                std::memset(call.template gradient<Input>(row), 0,
                            call.width * sizeof(typename port::gradient));
        });
    }

    /// One pass over one row.
    template <int Pass>
    struct one_row {
        using ids = members<P, group::pass, Pass>;
        using sums = totals<P, Pass, vector>;

        const Frame& call;
        std::size_t row;
        T* scratch;
        std::size_t padded;
        cells<T, members<P, group::broadcasts, Pass>> values;

        XLOSS_INLINE void run(sums& total) const {
            // The columns after the last whole `wide` go one register at a time, and the last register
            // steps back to end with the row. Their gradients wait, since they may overwrite inputs that
            // a register before them has yet to read.
            const std::size_t whole = call.width - call.width % wide::size;
            vector waiting[P::input_count][wide::parts];
            for (std::size_t column = whole; column < call.width; column += lanes) {
                const std::size_t start = std::min(column, call.width - lanes);
                const auto r = elements<vector>(start, column, vector::iota() + number<vector>(start));
                total.take(r, vector::iota() >= number<vector>(column - start));
                each_gradient<vector>(
                    r, start, [&](int input, auto* /*target*/, const vector& gradient) XLOSS_INLINE_LAMBDA {
                        waiting[input][(column - whole) / lanes] = gradient;
                    });
            }

            if (whole != 0) total.merge(pairwise(whole));

            if constexpr (Pass == Frame::passes - 1) {
                for (std::size_t column = whole; column < call.width; column += lanes) {
                    Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                        waiting[Input][(column - whole) / lanes].store(call.template gradient<Input>(row) +
                                                                       std::min(column, call.width - lanes));
                    });
                }
            }
        }

    private:
        /// The totals of the columns before `end`.
        XLOSS_INLINE sums pairwise(std::size_t end) const {
            sums pending[64];
            std::size_t depth = 0;
            for (std::size_t begin = 0;; begin += run_length) {
                sums total = sequential(begin, std::min(begin + run_length, end));
                if (begin + run_length >= end) {
                    while (depth != 0) total.merge(pending[--depth]);
                    return total;
                }
                for (std::size_t carry = begin / run_length; carry % 2 != 0; carry /= 2)
                    total.merge(pending[--depth]);
                pending[depth++] = total;
            }
        }

        XLOSS_INLINE sums sequential(std::size_t begin, std::size_t end) const {
            totals<P, Pass, wide> running;
            running.clear();
            wide numbers = wide::iota() + number<wide>(begin);
            std::size_t column = begin;
            do {
                const auto r = elements<wide>(column, column, numbers);
                running.take(r);
                each_gradient<wide>(r, column,
                                    [](int /*input*/, auto* target, const wide& gradient)
                                        XLOSS_INLINE_LAMBDA { gradient.store(target); });
                numbers = numbers + number<wide>(wide::size);
                column += wide::size;
            } while (column < end);
            sums total;
            total.fold(running);
            return total;
        }

        template <class V>
        static XLOSS_INLINE V number(std::size_t n) {
            return V(static_cast<T>(static_cast<std::ptrdiff_t>(n)));
        }

        /// The pass's registers for the columns from `start`, whose scratch lies at `place`.
        template <class V>
        XLOSS_INLINE registers<P, V, ids> elements(std::size_t start, std::size_t place,
                                                   const V& numbers) const {
            registers<P, V, ids> r;
            evaluate<P, V, Pass>(ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                constexpr instruction step = step_of<P, Id>;
                if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                    return V::load(kept<Id>() + place);
                } else if constexpr (step.code == op::element_input) {
                    return V::load(call.template input<step.index>(row) + start);
                } else if constexpr (step.code == op::column) {
                    return numbers;
                } else if constexpr (is_condition(step.code)) {
                    return V(get<Id>(values)) > V(0);
                } else {
                    return V(get<Id>(values));
                }
            });
            each(members<P, group::keeps, Pass>{},
                 [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA { get<Id>(r).store(kept<Id>() + place); });
            return r;
        }

        template <int Id>
        XLOSS_INLINE T* kept() const {
            return scratch + static_cast<std::size_t>(scratch_place<P, Id>) * padded;
        }

        /// In the last pass, calls `write(input, target, value)` for each gradient.
        template <class V, class Write>
        XLOSS_INLINE void each_gradient([[maybe_unused]] const registers<P, V, ids>& r,
                                        [[maybe_unused]] std::size_t start,
                                        [[maybe_unused]] Write write) const {
            if constexpr (Pass == Frame::passes - 1) {
                Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                    auto* const target = call.template gradient<Input>(row) + start;
                    const V& gradient = get<Frame::template gradient_id<Input>>(r);
                    write(Input, target,
                          Frame::template port_of<Input>::adds ? V::load(target) + gradient : gradient);
                });
            }
        }
    };

    std::size_t padded_;
    std::size_t block_rows_;
    T* scratch_;
};

}  // namespace xloss::detail
