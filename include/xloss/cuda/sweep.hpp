#pragma once

#include <xloss/cuda/tile.hpp>
#include <xloss/kernel/totals.hpp>

namespace xloss::detail::gpu {

/// Fills a pass's registers for one column. It names no team, so that a program's kernels share its code.
template <class P, int Pass, bool Finite, class Registers, class Row>
XLOSS_DEVICE void evaluate_column(Registers& r, const Row& row, const scalar* elements, float column) {
    evaluate<pass_step(Pass), Finite ? hint::finite_shifts : hint::no>(
        members<P, group::pass, Pass>{}, r, [&]<int Id>(index<Id>) {
            if constexpr (origin_of<P, Id, pass_step(Pass)> == origin::row) {
                return get<Id>(row);
            } else if constexpr (instruction_of<P, Id>.code == op::column) {
                return scalar(column);
            } else {
                return elements[instruction_of<P, Id>.index];
            }
        });
}

/// One pass of a thread over its columns of a tile: every `lanes`-th, in order.
template <class P, int Pass, class Job, class Team, class Row>
class sweep {
public:
    using sums = totals<P, Pass, scalar>;
    static constexpr bool last = Pass == P::value.schedule.passes - 1;

    XLOSS_DEVICE sweep(const tile<Job, Team>& columns, const Team& team, const Row& row)
        : columns_(columns), team_(team), row_(row) {}

    XLOSS_DEVICE sums run() const {
        sums total;
        total.clear();
        const unsigned lanes = team_.lanes();
        // A batch of columns is under way at once. It needs finite centres, which spares each element a test.
        const unsigned batched = centres_are_finite() ? columns_.count : 0;
        unsigned done = 0;
        const auto take_batch = [&]<int Count>(index<Count>) {
            if (done + Count * lanes > batched) return false;
            take<Count>(done + team_.lane(), total);
            done += Count * lanes;
            return true;
        };
        if constexpr (Team::solo) {
            each(indices<solo_limit / 2, solo_limit / 4, solo_limit / 8>{}, take_batch);
        } else {
#pragma unroll 1
            while (take_batch(index < Team::wide ? 8 : 4 > {})) continue;
        }
#pragma unroll 1
        for (unsigned column = done + team_.lane(); column < columns_.count; column += lanes)
            take<1>(column, total);
        return total;
    }

private:
    using ids = members<P, group::pass, Pass>;
    using centres = members<P, group::shifts, Pass>;
    static constexpr bool has_centres = centres::size() != 0;

    XLOSS_DEVICE bool centres_are_finite() const {
        bool finite = true;
        each(centres{}, [&]<int Id>(index<Id>) { finite &= isfinite(get<Id>(row_).value); });
        return finite;
    }

    template <int Count>
    XLOSS_DEVICE void take(unsigned first, sums& total) const {
        const float number = static_cast<float>(columns_.begin + first);
        registers<P, scalar, ids> r[Count];
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            const unsigned offset = k * team_.lanes();
            scalar elements[Job::input_count];
            columns_.read_inputs(first + offset, elements);
            evaluate_column<P, Pass, (Count > 1 && has_centres)>(r[k], row_, elements,
                                                                 number + static_cast<float>(offset));
            total.take(r[k]);
        }
        if constexpr (last) write_gradients(first, r, typename Job::element_gradients{});
    }

    template <class Registers, unsigned Count, class... Input>
    XLOSS_DEVICE void write_gradients([[maybe_unused]] unsigned first,
                                      [[maybe_unused]] const Registers (&r)[Count],
                                      mp::mp_list<Input...> /*inputs*/) const {
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            (columns_.template write<Input::value>(first + k * team_.lanes(),
                                                   get<P::value.gradients[Input::value]>(r[k])),
             ...);
        }
    }

    const tile<Job, Team>& columns_;
    const Team& team_;
    const Row& row_;
};

}  // namespace xloss::detail::gpu
