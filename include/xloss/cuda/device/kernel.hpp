#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/cuda/device/tile.hpp>
#include <xloss/cuda/device/weigh.hpp>
#include <xloss/kernel/totals.hpp>

// The fused kernel of a program: it loads a row's tile, makes the program's passes over it, and stores the
// gradients.

namespace xloss::detail::gpu {

/// The divisor of a loss: the total of `counts` if there are any, and otherwise one that the host knew.
struct divisor_source {
    double grad_scale = 1;
    double known = 1;
    float known_scale = 1;  ///< `grad_scale / known`
    const result_buffer* counts = nullptr;
    unsigned replicas = 0;

    static XLOSS_DEVICE float scale(double factor, double by) {
        return by == 0 ? 0 : static_cast<float>(factor / by);
    }
};

template <class Operands, std::size_t Numbers>
struct kernel_parameters {
    Operands call;
    launch_config config;
    tile_layout<Operands::input_count> layout;
    float numbers[Numbers + 1];  ///< those written in the formula
    result_buffer* result;
    divisor_source by;
};

/// Fills a pass's registers for one column. It names no threads, so a program's three kernels share it.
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
template <class P, int Pass, class Operands, class Threads, class Row>
class tile_pass {
public:
    using sums = totals<P, Pass, scalar>;
    static constexpr bool last = Pass == P::value.schedule.passes - 1;

    XLOSS_DEVICE tile_pass(const tile<Operands, Threads>& columns, const Threads& threads, const Row& row)
        : tile_(columns), threads_(threads), row_(row) {}

    XLOSS_DEVICE sums run() const {
        sums total;
        total.clear();
        const unsigned lanes = threads_.lanes();
        // The unrolled loops assume that the max shifts are finite, which spares each element a test.
        const unsigned unrolled = shifts_are_finite() ? tile_.count : 0;
        unsigned done = 0;
        const auto try_take = [&]<int Count>(index<Count>) {
            if (done + Count * lanes > unrolled) return false;
            take<Count>(done + threads_.lane(), total);
            done += Count * lanes;
            return true;
        };
        if constexpr (Threads::one_thread) {
            each(indices<one_thread_limit / 2, one_thread_limit / 4, one_thread_limit / 8>{}, try_take);
        } else {
            constexpr int unroll = Threads::whole_warps ? 8 : 4;
#pragma unroll 1
            while (try_take(index<unroll>{})) continue;
        }
#pragma unroll 1
        for (unsigned column = done + threads_.lane(); column < tile_.count; column += lanes)
            take<1>(column, total);
        return total;
    }

private:
    using shifts = members<P, group::shifts, Pass>;
    static constexpr bool has_shifts = shifts::size() != 0;

    XLOSS_DEVICE bool shifts_are_finite() const {
        bool finite = true;
        each(shifts{}, [&]<int Id>(index<Id>) { finite &= isfinite(get<Id>(row_).value); });
        return finite;
    }

    /// Evaluates `Count` columns before it writes any gradient, so that their latencies overlap.
    template <int Count>
    XLOSS_DEVICE void take(unsigned first, sums& total) const {
        const float number = static_cast<float>(tile_.begin + first);
        registers<P, scalar, members<P, group::pass, Pass>> r[Count];
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            const unsigned offset = k * threads_.lanes();
            scalar elements[Operands::input_count];
            tile_.read_inputs(first + offset, elements);
            evaluate_column<P, Pass, (Count > 1 && has_shifts)>(r[k], row_, elements,
                                                                number + static_cast<float>(offset));
            total.take(r[k]);
        }
        if constexpr (last) write_gradients(first, r, typename Operands::element_gradients{});
    }

    template <class Registers, unsigned Count, class... Input>
    XLOSS_DEVICE void write_gradients([[maybe_unused]] unsigned first,
                                      [[maybe_unused]] const Registers (&r)[Count],
                                      mp::mp_list<Input...> /*inputs*/) const {
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            (tile_.template write<Input::value>(first + k * threads_.lanes(),
                                                get<P::value.gradients[Input::value]>(r[k])),
             ...);
        }
    }

    const tile<Operands, Threads>& tile_;
    const Threads& threads_;
    const Row& row_;
};

/// A thread's work, a row at a time. Each of a row's threads computes the row's values for itself.
template <class P, class Threads, class Operands, std::size_t Numbers>
class row_worker {
public:
    XLOSS_DEVICE explicit row_worker(const kernel_parameters<Operands, Numbers>& given)
        : given_(given),
          call_(given.call),
          threads_(given.config),
          tile_(call_, given.layout, threads_),
          first_(::min(threads_.first_column(), call_.width)),
          end_(Threads::whole_warps ? ::min(first_ + given.config.slice, call_.width) : call_.width) {}

    XLOSS_DEVICE unsigned rows_in_block() const { return threads_.rows_in_block(); }

    /// Starts the loads of this thread's row, among the block's rows from `first_row` on.
    XLOSS_DEVICE void start(unsigned first_row) {
        tile_.row = first_row + threads_.row_in_block();
        if constexpr (passes != 0) load(first_);
        arguments_.load(call_, row());
    }

    /// Computes the row. Under a zero divisor no row `counts`, but its label and weight are still checked.
    XLOSS_DEVICE void finish(float scale, bool counts, block_result& result) {
        const bool reports = threads_.leads() && threads_.lane() == 0;
        arguments_.weigh(call_, row(), [&](const input_error& error) {
            if (reports) result.report(error);
        });
        if (!counts) arguments_.weight = 0;
        if (holds_row()) tile_.await();

        each(std::make_integer_sequence<int, passes + 1>{}, [&]<int Stage>(index<Stage>) {
            evaluate<row_step(Stage)>(members<P, group::row_stage, Stage>{}, values_,
                                      [&]<int Id>(index<Id>) { return leaf<Id>(scale); });
            // An in-place gradient may overwrite an element that the other threads have just gathered.
            if constexpr (Stage == 0) threads_.sync(call_.in_place);
            if constexpr (Stage < passes) run_pass<Stage>();
        });

        const float loss =
            drop(skipped() || !threads_.leads(), scalar(arguments_.weight) * get<P::value.value>(values_))
                .value;
        if constexpr (!decltype(call_.losses)::given)
            Threads::whole_warps ? result.add_once(loss) : result.add_each(loss);
        if (reports && row() < call_.end) write_row(loss, result);
    }

private:
    static constexpr int passes = P::value.schedule.passes;
    using row_values = registers<P, scalar, members<P, group::row>>;

    XLOSS_DEVICE unsigned row() const { return tile_.row; }
    XLOSS_DEVICE bool skipped() const { return arguments_.weight == 0; }
    XLOSS_DEVICE void load(unsigned from) { tile_.load(from, ::min(end_ - from, given_.config.tile)); }

    /// Whether the warp's tile has every column of the row.
    XLOSS_DEVICE bool holds_row() const { return passes != 0 && threads_.in_one_warp(); }

    template <int Id>
    XLOSS_DEVICE scalar leaf([[maybe_unused]] float scale) const {
        constexpr op code = instruction_of<P, Id>.code;
        [[maybe_unused]] constexpr int which = instruction_of<P, Id>.index;
        if constexpr (code == op::parameter) {
            return scalar(given_.numbers[which]);
        } else if constexpr (code == op::width) {
            return scalar(static_cast<float>(call_.width));
        } else if constexpr (code == op::seed) {
            return scalar(arguments_.weight) * scalar(scale);
        } else if constexpr (code == op::row_input) {
            return scalar(arguments_.template number<which>());
        } else {  // a gather
            const auto column = static_cast<unsigned>(get<instruction_of<P, Id>.operands[0]>(values_).value);
            if (skipped()) return scalar(0);
            if (holds_row()) return tile_.template read<which>(column);
            return scalar(widen(get<which>(call_.ports).values[row()][column]));
        }
    }

    template <int Pass>
    XLOSS_DEVICE void run_pass() {
        using pass = tile_pass<P, Pass, Operands, Threads, row_values>;
        typename pass::sums total;
        total.clear();
        if (Pass == 0 && !holds_row()) tile_.await();
        for (unsigned from = first_;; from += given_.config.tile) {
            if (Threads::whole_warps && from != tile_.begin) {  // the row does not fit on chip
                load(from);
                tile_.await();
            }
            if (!skipped()) total.merge(pass(tile_, threads_, values_).run());
            if (skipped() && pass::last) tile_.clear_gradients();
            if constexpr (pass::last) tile_.store();
            if (!Threads::whole_warps || from + given_.config.tile >= end_) break;
        }
        using ids = typename pass::sums::ids;
        threads_.template reduce<P>(ids{}, total);
        each(ids{}, [&]<int Id>(index<Id>) { get<Id>(values_) = get<Id>(total); });
    }

    /// Writes the outputs that have one number a row, and reports a probability outside [0, 1].
    XLOSS_DEVICE void write_row([[maybe_unused]] float loss, const block_result& result) const {
        if constexpr (decltype(call_.losses)::given) {
            *call_.losses[row()] = narrow<std::remove_pointer_t<decltype(call_.losses.data)>>(loss);
        }
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (Port::wanted && !Port::per_element) {
                input.write(row(), 0, drop(skipped(), get<P::value.gradients[Input]>(values_)));
            }
            if constexpr (P::value.range_checks[Input] != none) {
                const float outside = drop(skipped(), get<P::value.range_checks[Input]>(values_)).value;
                if (fabsf(outside) > 0)
                    result.report({input_error::cause::probability, Input, row(), __float_as_uint(outside)});
            }
        });
    }

    const kernel_parameters<Operands, Numbers>& given_;
    const Operands& call_;
    Threads threads_;
    tile<Operands, Threads> tile_;
    unsigned first_, end_;  ///< this warp's columns
    row_arguments<Operands> arguments_;
    row_values values_;
};

/// The kernel. `Threads` is `subwarp` or `multiwarp`, and blocks take the rows in a grid-stride loop.
template <class P, class Threads, class Operands, std::size_t Numbers>
__global__ void __launch_bounds__(max_block_warps* warp_size, 2)
    run_rows(const __grid_constant__ kernel_parameters<Operands, Numbers> given) {
    // The first loads are issued before the rest of the prologue, which their latency then hides.
    row_worker<P, Threads, Operands, Numbers> worker(given);
    unsigned first = given.call.begin + blockIdx.y * worker.rows_in_block();
    worker.start(first);

    block_result result(*given.result);
    const divisor_source& by = given.by;
    const double divide_by = by.counts == nullptr ? by.known : total_of(by.counts, by.replicas);
    const float scale =
        by.counts == nullptr ? by.known_scale : divisor_source::scale(by.grad_scale, divide_by);
    if (block_result::in_first_block() && threadIdx.x == 0) result.report_divisor(divide_by);
    check_class_weights(given.call, result);

    for (;;) {
        worker.finish(scale, divide_by != 0, result);
        first += gridDim.y * worker.rows_in_block();
        if (first >= given.call.end) break;
        worker.start(first);
    }
    result.commit();
}

}  // namespace xloss::detail::gpu
