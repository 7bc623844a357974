#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/cuda/sweep.hpp>
#include <xloss/cuda/team.hpp>
#include <xloss/cuda/weigh.hpp>

namespace xloss::detail::gpu {

/// The arguments of a loss's kernel.
template <class Job, std::size_t Parameters>
struct orders {
    Job call;
    formation form;
    tile_map<Job::input_count> map;
    float parameters[Parameters + 1];
    ledger* book;
    division by;
};

/// A thread's work, a row at a time. Every thread of a team computes the row's values for itself.
template <class P, class Team, class Job, std::size_t Parameters>
class worker {
public:
    XLOSS_DEVICE explicit worker(const orders<Job, Parameters>& given)
        : given_(given),
          call_(given.call),
          team_(given.form),
          columns_(call_, given.map, team_),
          first_(::min(team_.first_column(), call_.width)),
          end_(Team::wide ? ::min(first_ + given.form.slice, call_.width) : call_.width) {}

    XLOSS_DEVICE unsigned rows_in_block() const { return team_.rows_in_block(); }

    /// Starts the loads of this thread's row, among the block's from `first_row` on.
    XLOSS_DEVICE void start(unsigned first_row) {
        columns_.row = first_row + team_.row_in_block();
        if constexpr (passes != 0) load(first_);
        head_.load(call_, row());
    }

    /// Does the row. Under a zero divisor no row `counts`, and its label and weight are still checked.
    XLOSS_DEVICE void finish(float scale, bool counts, entry& result) {
        const bool reports = team_.adds() && team_.lane() == 0;
        head_.weigh(call_, row(), [&](const fault& found) {
            if (reports) result->report(found);
        });
        if (!counts) head_.weight = 0;
        if (holds_row()) columns_.await();

        each(std::make_integer_sequence<int, passes + 1>{}, [&]<int Stage>(index<Stage>) {
            evaluate<row_step(Stage)>(members<P, group::row_stage, Stage>{}, values_,
                                      [&]<int Id>(index<Id>) { return leaf<Id>(scale); });
            // A gradient may overwrite what the other threads have just read.
            if constexpr (Stage == 0) team_.sync(call_.in_place);
            if constexpr (Stage < passes) make_pass<Stage>();
        });

        const float loss =
            drop(dead() || !team_.adds(), scalar(head_.weight) * get<P::value.value>(values_)).value;
        if constexpr (!decltype(call_.values)::given)
            Team::wide ? result.add_once(loss) : result.add_each(loss);
        if (reports && row() < call_.end) write_row(loss, result);
    }

private:
    static constexpr int passes = P::value.schedule.passes;
    using row_values = registers<P, scalar, members<P, group::row>>;

    XLOSS_DEVICE unsigned row() const { return columns_.row; }
    XLOSS_DEVICE bool dead() const { return head_.weight == 0; }
    XLOSS_DEVICE bool holds_row() const { return passes != 0 && team_.in_one_warp(); }
    XLOSS_DEVICE void load(unsigned from) { columns_.load(from, ::min(end_ - from, given_.form.tile)); }

    template <int Id>
    XLOSS_DEVICE scalar leaf([[maybe_unused]] float scale) const {
        constexpr op code = instruction_of<P, Id>.code;
        [[maybe_unused]] constexpr int which = instruction_of<P, Id>.index;
        if constexpr (code == op::parameter) {
            return scalar(given_.parameters[which]);
        } else if constexpr (code == op::width) {
            return scalar(static_cast<float>(call_.width));
        } else if constexpr (code == op::seed) {
            return scalar(head_.weight) * scalar(scale);
        } else if constexpr (code == op::row_input) {
            return scalar(head_.template number<which>());
        } else {
            const auto column = static_cast<unsigned>(get<instruction_of<P, Id>.operands[0]>(values_).value);
            if (dead()) return scalar(0);
            if (holds_row()) return columns_.template read<which>(column);
            return scalar(widen(get<which>(call_.ports).values[row()][column]));
        }
    }

    template <int Pass>
    XLOSS_DEVICE void make_pass() {
        using pass = sweep<P, Pass, Job, Team, row_values>;
        typename pass::sums total;
        total.clear();
        if (Pass == 0 && !holds_row()) columns_.await();
        for (unsigned from = first_;; from += given_.form.tile) {
            if (Team::wide && from != columns_.begin) {  // the row does not fit on chip
                load(from);
                columns_.await();
            }
            if (!dead()) total.merge(pass(columns_, team_, values_).run());
            if (dead() && pass::last) columns_.clear_gradients();
            if constexpr (pass::last) columns_.store();
            if (!Team::wide || from + given_.form.tile >= end_) break;
        }
        using ids = typename pass::sums::ids;
        team_.template reduce<P>(ids{}, total);
        each(ids{}, [&]<int Id>(index<Id>) { get<Id>(values_) = get<Id>(total); });
    }

    /// Writes what a row has one of.
    XLOSS_DEVICE void write_row([[maybe_unused]] float loss, const entry& result) const {
        if constexpr (decltype(call_.values)::given) {
            *call_.values[row()] = narrow<std::remove_pointer_t<decltype(call_.values.data)>>(loss);
        }
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (Port::wanted && !Port::per_element) {
                input.write(row(), 0, drop(dead(), get<P::value.gradients[Input]>(values_)));
            }
            if constexpr (P::value.range_checks[Input] != none) {
                const float outside = drop(dead(), get<P::value.range_checks[Input]>(values_)).value;
                if (fabsf(outside) > 0)
                    result->report({fault::cause::probability, Input, row(), __float_as_uint(outside)});
            }
        });
    }

    const orders<Job, Parameters>& given_;
    const Job& call_;
    Team team_;
    tile<Job, Team> columns_;
    unsigned first_, end_;  ///< this warp's columns
    row_head<Job> head_;
    row_values values_;
};

/// The fused kernel of a program.
template <class P, class Team, class Job, std::size_t Parameters>
__global__ void __launch_bounds__(max_block_warps* warp_size, 2)
    run_rows(const __grid_constant__ orders<Job, Parameters> given) {
    // The loads come first, so that all the rest of the start is hidden behind them.
    worker<P, Team, Job, Parameters> work(given);
    unsigned first = given.call.begin + blockIdx.y * work.rows_in_block();
    work.start(first);

    entry result(*given.book);
    const division& by = given.by;
    const double divide_by = by.counts == nullptr ? by.known : total_of(by.counts, by.replicas);
    const float scale = by.counts == nullptr ? by.known_scale : division::scale(by.grad_scale, divide_by);
    if (entry::in_first_block() && threadIdx.x == 0) {
        result->marks[page::divisor] = static_cast<page::word>(__double_as_longlong(divide_by));
    }
    check_class_weights(given.call, result);

    for (;;) {
        work.finish(scale, divide_by != 0, result);
        first += gridDim.y * work.rows_in_block();
        if (first >= given.call.end) break;
        work.start(first);
    }
    result.close();
}

}  // namespace xloss::detail::gpu
