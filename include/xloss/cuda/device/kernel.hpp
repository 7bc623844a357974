#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/cuda/device/tile.hpp>

// The fused kernel of a program: it loads a row's tile, makes the program's passes over it, and stores the
// gradients.

namespace xloss::detail::gpu {

/// The divisor of a loss: a total that was `counted`, one that is `stored` on the device, or else one that
/// the host knew.
struct divisor_source {
    double grad_scale = 1;
    double known = 1;
    float known_scale = 1;  ///< `grad_scale / known`
    const result_buffer* counted = nullptr;
    const double* stored = nullptr;
    const float* upstream = nullptr;  ///< a further factor of the gradients, if there is one

    /// A whole warp calls it.
    XLOSS_DEVICE double divisor() const {
        return counted != nullptr ? total_of(*counted) : stored != nullptr ? *stored : known;
    }

    XLOSS_DEVICE float scale(double by) const {
        if (counted == nullptr && stored == nullptr && upstream == nullptr) return known_scale;
        return by == 0 ? 0 : static_cast<float>(grad_scale * (upstream != nullptr ? *upstream : 1) / by);
    }
};

template <class Operands>
struct kernel_parameters {
    Operands call;
    launch_config config;
    tile_layout<Operands::input_count> layout;
    result_target result;
    divisor_source by;
};

/// Holds the registers of a step, for `run_statements`.
template <class Registers>
struct local {
    Registers value;

    XLOSS_DEVICE Registers& operator*() { return value; }
};

/// The loads and stores of a pass for one column. It names no threads, so a program's three kernels share it.
template <int Inputs>
struct column_io {
    const scalar* row_values;  ///< by place
    scalar* totals;            ///< by place
    float number;
    scalar elements[Inputs], gradients[Inputs];

    XLOSS_DEVICE scalar column() const { return scalar(number); }
    XLOSS_DEVICE scalar row_value(int place) const { return row_values[place]; }
    XLOSS_DEVICE scalar uniform_value(int place) const { return row_values[place]; }

    template <int Input>
    XLOSS_DEVICE scalar element() const {
        return elements[Input];
    }

    template <op Code>
    XLOSS_DEVICE void reduce(int place, scalar term) const {
        totals[place] = execute<Code>(totals[place], term);
    }

    template <int Input>
    XLOSS_DEVICE void write_gradient(scalar x) {
        gradients[Input] = x;
    }
};

/// The loads and stores of the row steps. Its arrays stay in registers.
template <class Operands, int Places>
struct row_io {
    const Operands& call;
    const row_arguments<Operands>& arguments;
    float scale;
    scalar spills[Places + 1]{};
    scalar value{}, gradients[Operands::input_count]{}, range_checks[Operands::input_count]{};

    XLOSS_DEVICE scalar parameter(int number) const { return scalar(call.parameter(number)); }
    XLOSS_DEVICE scalar width() const { return scalar(static_cast<float>(call.width)); }
    XLOSS_DEVICE scalar divide_by_width(scalar x) const { return x / width(); }
    XLOSS_DEVICE scalar seed() const { return scalar(arguments.weight) * scalar(scale); }
    XLOSS_DEVICE scalar row_value(int place) const { return spills[place]; }
    XLOSS_DEVICE void spill(int place, scalar x) { spills[place] = x; }
    XLOSS_DEVICE void write_value(scalar x) { value = x; }
    XLOSS_DEVICE void write_range_check(int input, scalar x) { range_checks[input] = x; }

    template <int Input>
    XLOSS_DEVICE scalar row_input() const {
        return scalar(arguments.numbers[Input]);
    }

    template <int Input>
    XLOSS_DEVICE void write_row_gradient(scalar x) {
        gradients[Input] = x;
    }
};

/// One pass of a thread over its columns of a tile: every `lanes`-th, in order.
template <class Body, class Shifts, class Operands, class Threads, class = reductions_in<Body>,
          class = those_that<Body, action::write_gradient>>
class tile_pass;

template <class Body, class... Shifts, class Operands, class Threads, class... Reductions, class... Gradients>
class tile_pass<Body, mp::mp_list<Shifts...>, Operands, Threads, mp::mp_list<Reductions...>,
                mp::mp_list<Gradients...>> {
public:
    /// `row` has the row's values by place.
    XLOSS_DEVICE tile_pass(const tile<Operands, Threads>& columns, const Threads& threads, scalar* row)
        : tile_(columns), threads_(threads), row_(row) {
        ((row[Reductions::index] = scalar(identity_of<Reductions::code, float>)), ...);
    }

    /// Adds the thread's part of the tile to the reductions among the row's values.
    XLOSS_DEVICE void run() const {
        scalar total[places_in<Reductions...>];
        ((total[Reductions::index] = scalar(identity_of<Reductions::code, float>)), ...);
        const unsigned lanes = threads_.lanes();
        // The unrolled loops assume that the max shifts are finite, which spares each element a test.
        const unsigned unrolled = (isfinite(row_[Shifts::index].value) && ...) ? tile_.count : 0;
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
        ((row_[Reductions::index] =
              execute<Reductions::code>(row_[Reductions::index], total[Reductions::index])),
         ...);
    }

private:
    /// Evaluates `Count` columns before it writes any gradient, so that their latencies overlap.
    template <int Count>
    XLOSS_DEVICE void take(unsigned first, scalar* total) const {
        const float number = static_cast<float>(tile_.begin + first);
        column_io<Operands::input_count> io[Count];
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            const unsigned offset = k * threads_.lanes();
            io[k] = {row_, total, number + static_cast<float>(offset), {}, {}};
            tile_.read_inputs(first + offset, io[k].elements);
            run_statements<scalar, local, (Count > 1)>(Body{}, &io[k]);
        }
#pragma unroll
        for (unsigned k = 0; k < Count; ++k) {
            (tile_.template write<Gradients::index>(first + k * threads_.lanes(),
                                                    io[k].gradients[Gradients::index]),
             ...);
        }
    }

    const tile<Operands, Threads>& tile_;
    const Threads& threads_;
    scalar* row_;
};

/// A thread's work, a row at a time. Each of a row's threads computes the row's values for itself.
template <class P, class Threads, class Operands>
class row_worker {
public:
    XLOSS_DEVICE explicit row_worker(const kernel_parameters<Operands>& given)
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

        row_values values{call_, arguments_, scale};
        gather(statements<P, section::gathers>{}, values);
        each(std::make_integer_sequence<int, passes + 1>{}, [&]<int Stage>(index<Stage>) {
            run_statements<scalar, local>(statements<P, section::row_step, Stage>{}, &values);
            // An in-place gradient may overwrite an element that the other threads have just gathered.
            if constexpr (Stage == 0) threads_.sync(call_.in_place);
            if constexpr (Stage < passes) run_pass<Stage>(values.spills);
        });

        const float loss =
            drop(skipped() || !threads_.leads(), scalar(arguments_.weight) * values.value).value;
        if (has_value && !call_.losses.is_given())
            Threads::whole_warps ? result.add_once(loss) : result.add_each(loss);
        if (reports && row() < call_.end) write_row(loss, values, result);
    }

private:
    static constexpr int passes = P::passes;
    static constexpr bool has_value = P::has_value;
    using row_values = row_io<Operands, P::row_places>;

    XLOSS_DEVICE unsigned row() const { return tile_.row; }
    XLOSS_DEVICE bool skipped() const { return arguments_.weight == 0; }
    XLOSS_DEVICE void load(unsigned from) { tile_.load(from, ::min(end_ - from, given_.config.tile)); }

    /// Whether the warp's tile has every column of the row.
    XLOSS_DEVICE bool holds_row() const { return passes != 0 && threads_.in_one_warp(); }

    template <class... Gathers>
    XLOSS_DEVICE void gather(mp::mp_list<Gathers...> /*list*/, [[maybe_unused]] row_values& values) const {
        (values.spill(Gathers::index, element<Gathers::a>(arguments_.numbers[Gathers::b])), ...);
    }

    template <int Input>
    XLOSS_DEVICE scalar element(float label) const {
        using port = typename Operands::template port_at<Input>;
        const auto column = static_cast<unsigned>(label);
        if (skipped()) return scalar(0);
        if (port::is_staged && holds_row()) return tile_.template read<Input>(column);
        const strided& values = call_.values[Input];
        return scalar(
            widen(values.row<const typename port::element>(row())[column * values.between_columns]));
    }

    template <int Pass>
    XLOSS_DEVICE void run_pass(scalar* values) {
        using body = statements<P, section::pass, Pass>;
        constexpr bool last = Pass == passes - 1;
        const tile_pass<body, statements<P, section::shifts, Pass>, Operands, Threads> pass(tile_, threads_,
                                                                                            values);
        if (Pass == 0 && !holds_row()) tile_.await();
        for (unsigned from = first_;; from += given_.config.tile) {
            if (Threads::whole_warps && from != tile_.begin) {  // the row does not fit on chip
                load(from);
                tile_.await();
            }
            if (!skipped()) pass.run();
            if (skipped() && last) tile_.clear_gradients();
            if constexpr (last) tile_.store();
            if (!Threads::whole_warps || from + given_.config.tile >= end_) break;
        }
        threads_.reduce(reductions_in<body>{}, values);
    }

    /// Writes the outputs that have one number a row, and reports a probability outside [0, 1].
    XLOSS_DEVICE void write_row(float loss, const row_values& values, const block_result& result) const {
        if (has_value && call_.losses.is_given()) call_.losses.write(row(), scalar(loss));
        call_.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (Port::wanted && !Port::per_element) {
                const strided& gradients = call_.gradients[Input];
                if (gradients.is_given()) gradients.write(row(), drop(skipped(), values.gradients[Input]));
            }
            if constexpr (P::template checks_range<Input>) {
                const float outside = drop(skipped(), values.range_checks[Input]).value;
                if (fabsf(outside) > 0) {
                    result.report({input_error::cause::probability, call_.rules.are_groups,
                                   call_.values[Input].input, row(), __float_as_uint(outside)});
                }
            }
        });
    }

    const kernel_parameters<Operands>& given_;
    const Operands& call_;
    Threads threads_;
    tile<Operands, Threads> tile_;
    unsigned first_, end_;  ///< this warp's columns
    row_arguments<Operands> arguments_;
};

/// The kernel. `Threads` is `subwarp` or `multiwarp`, and blocks take the rows in a grid-stride loop.
template <class P, class Threads, class Operands>
__global__ void __launch_bounds__(max_block_warps* warp_size, 2)
    run_rows(const __grid_constant__ kernel_parameters<Operands> given) {
    require_ieee_arithmetic();
    // The first loads are issued before the rest of the prologue, which their latency then hides.
    row_worker<P, Threads, Operands> worker(given);
    unsigned first = given.call.begin + blockIdx.y * worker.rows_in_block();
    worker.start(first);

    block_result result(given.result);
    const double divide_by = given.by.divisor();
    const float scale = given.by.scale(divide_by);
    if (block_result::in_first_block() && threadIdx.x == 0) result.report_divisor(divide_by);
    check_class_weights(given.call.rules, result);

    for (;;) {
        worker.finish(scale, divide_by != 0, result);
        first += gridDim.y * worker.rows_in_block();
        if (first >= given.call.end) break;
        worker.start(first);
    }
    result.commit();
}

}  // namespace xloss::detail::gpu
