#pragma once

#include <algorithm>
#include <cstddef>

#include <xloss/kernel/pass.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Records the first of `rows` elements that is not 0, unless an offence is known.
template <class T>
[[gnu::cold, gnu::noinline]] void note_offence(offence& found, int input, std::size_t first,
                                               const T* elements, std::size_t rows) {
    for (std::size_t lane = 0; lane < rows && found.input == none; ++lane) {
        if (elements[lane] < 0 || elements[lane] > 0) found = {input, first + lane, elements[lane]};
    }
}

/// What happens once a row, with the rows across the lanes.
template <class Frame, class Layout>
class row_stages {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using V = typename Layout::vector;
    static_assert(V::size <= max_block_rows);

public:
    using waiting_values = row_values<P, T, Layout::most_rows>;

    XLOSS_INLINE row_stages(const chunk<T>& rows, offence& found)
        : scale_(rows.scale), values_(rows.values), found_(found) {
        each(std::make_integer_sequence<int, P::parameter_count>{},
             [&](int i) XLOSS_INLINE_LAMBDA { parameters_[i] = static_cast<T>(rows.parameters[i]); });
    }

    /// Runs a stage on the block of `size` rows from `first`. The last stage also stores the results.
    template <int Stage>
    XLOSS_INLINE void run(const Frame& call, const Layout& layout, std::size_t first, std::size_t size,
                          waiting_values& waiting) const {
        using ids = members<P, group::stage, Stage>;
        std::size_t lane = 0;
        do {
            const std::size_t row = first + lane, rows = std::min(size - std::min(lane, size), V::size);
            registers<P, V, ids> r;
            each(ids{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                constexpr instruction step = step_of<P, Id>;
                constexpr bool is_new = step.stage == Stage && !is_reduction(step.code);
                if constexpr (is_at_hand(step.code)) {
                    get<Id>(r) = leaf<Id>(call, row);
                } else if constexpr (!is_new) {
                    get<Id>(r) = as_register<P, Id>(V::load(get<Id>(waiting) + lane));
                } else if constexpr (step.code == op::gather) {
                    get<Id>(r) =
                        layout.template gather<step.index>(call, first, lane, rows, get<step.operands[0]>(r));
                } else {
                    get<Id>(r) = compute<P, V, Id, false>(r);
                }
                if constexpr (is_new && waits(P::value, Id))
                    as_numbers<V>(get<Id>(r)).store(get<Id>(waiting) + lane);
            });
            if constexpr (Stage == Frame::passes) finish(call, r, row, rows);
        } while ((lane += V::size) < Layout::padded(size));
    }

private:
    template <int Id>
    XLOSS_INLINE V leaf([[maybe_unused]] const Frame& call, [[maybe_unused]] std::size_t row) const {
        constexpr instruction step = step_of<P, Id>;
        if constexpr (step.code == op::literal) {
            return V(static_cast<T>(step.value));
        } else if constexpr (step.code == op::parameter) {
            return V(parameters_[step.index]);
        } else if constexpr (step.code == op::width) {
            return count_in<V>(Layout::width(call));
        } else if constexpr (step.code == op::seed) {
            return V::load(call.weights + row) * V(scale_);
        } else {
            return V::load(call.template input<step.index>(row));
        }
    }

    template <class Registers>
    XLOSS_INLINE void finish(const Frame& call, const Registers& r, std::size_t first,
                             [[maybe_unused]] std::size_t rows) const {
        const V weight = V::load(call.weights + first);
        const auto dead = weight == V(0);
        // Adding 0 turns a loss of -0 into 0.
        drop(dead, fma(weight, get<P::value.value>(r), V(0))).store(values_ + first);
        each(typename Frame::all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (!Frame::template per_element<Input> && Frame::template gradient_id<Input> != none) {
                drop(dead, get<Frame::template gradient_id<Input>>(r))
                    .store(call.template gradient<Input>(first));
            }
            if constexpr (P::value.offences[Input] != none) {
                const V outside = drop(dead, get<P::value.offences[Input]>(r));
                if (any(abs(outside) > V(0))) [[unlikely]] {
                    T elements[V::size];
                    outside.store(elements);
                    note_offence(found_, Input, first, elements, rows);
                }
            }
        });
    }

    T parameters_[P::parameter_count + 1];
    T scale_;
    T* values_;
    offence& found_;
};

}  // namespace xloss::detail::XLOSS_ISA
