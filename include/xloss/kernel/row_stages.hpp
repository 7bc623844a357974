#pragma once

#include <cstddef>

#include <xloss/kernel/pass.hpp>

namespace xloss::detail::XLOSS_ISA {

/// What happens once a row, with the rows across the lanes.
template <class Frame>
class row_stages {
    using P = typename Frame::program;
    using T = typename Frame::real;

public:
    XLOSS_INLINE row_stages(const chunk<T>& rows, std::size_t width)
        : row_stages(rows, width, std::make_index_sequence<P::parameter_count>{}) {}

    /// Runs a stage on the block of `size` rows from `first`. It is not inlined, so that the layouts share
    /// it.
    template <int Stage>
    [[gnu::noinline]] static void run(const chunk<T>& rows, std::size_t first, std::size_t size,
                                      row_values<P, T>& spilled) {
        const row_stages stages(rows, rows.width);
        for (std::size_t lane = 0; lane < size; lane += row_vector<T>::size)
            stages.template step<Stage, row_vector<T>>(first + lane, lane, spilled);
    }

    /// Runs a stage on the `V::size` rows from `row`, which has the place `lane` in its block. The last stage
    /// also stores the results.
    template <int Stage, class V, class Waiting>
    XLOSS_INLINE void step(std::size_t row, std::size_t lane, Waiting& spilled) const {
        static_assert(V::size <= max_block_rows);
        using ids = members<P, group::stage, Stage>;
        local_registers<P, V, ids> storage;
        auto& r = *storage;
        evaluate<row_step(Stage), hint::width_may_be_1>(ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            constexpr instruction inst = instruction_of<P, Id>;
            if constexpr (inst.code == op::parameter) {
                return V(parameters_[inst.index]);
            } else if constexpr (inst.code == op::width) {
                return V(width_);
            } else if constexpr (inst.code == op::seed) {
                return V::load(call_.weights + row) * V(scale_);
            } else if constexpr (inst.code == op::row_input) {
                return V::load(call_.template input<inst.index>(row));
            } else {
                return as_register<P, Id>(V::load(get<Id>(spilled) + lane));
            }
        });
        leave<V>(members<P, group::row_spills, Stage>{}, r, lane, spilled);
        if constexpr (Stage == Frame::stages) {
            const V weight = V::load(call_.weights + row);
            const auto dead = weight == V(0);
            // Adding 0 turns a loss of -0 into 0.
            drop(dead, fma(weight, get<P::value.value>(r), V(0))).store(values_ + row);
            each(typename Frame::row_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                drop(dead, get<Frame::template gradient_id<Input>>(r))
                    .store(call_.template gradient<Input>(row));
            });
        }
    }

private:
    template <std::size_t... I>
    XLOSS_INLINE row_stages(const chunk<T>& rows, std::size_t width, std::index_sequence<I...> /*parameters*/)
        : call_(rows),
          parameters_{static_cast<T>(rows.parameters[I])...},
          width_(static_cast<T>(static_cast<std::ptrdiff_t>(width))),
          scale_(rows.scale),
          values_(rows.values) {}

    template <class V, int... Ids, class Registers, class Waiting>
    static XLOSS_INLINE void leave(indices<Ids...> /*list*/, [[maybe_unused]] Registers& r,
                                   [[maybe_unused]] std::size_t lane, [[maybe_unused]] Waiting& spilled) {
        (as_numbers<V>(get<Ids>(r)).store(get<Ids>(spilled) + lane), ...);
    }

    Frame call_;
    T parameters_[P::parameter_count + 1];
    T width_, scale_;
    T* values_;
};

}  // namespace xloss::detail::XLOSS_ISA
