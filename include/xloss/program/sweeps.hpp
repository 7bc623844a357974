#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/program/plan.hpp>
#include <xloss/program/program.hpp>
#include <xloss/support/hash.hpp>

// Cuts the program of a formula that spans rows into sweeps. The value and the gradients lie in one graph, in
// which the adjoint of a reduction across rows is a broadcast, and that of a broadcast is a reduction. So the
// cuts are the same for both:
//
//   - A reduction across rows takes its terms from one sweep, and gives its result to later ones.
//   - A value that rows share is computed once, in a sweep over the groups or in one for the batch.
//   - A reduction along a row is computed in the first sweep that needs it, and kept for the others. Anything
//     else they have in common is computed again, so no temporary has a number for each element of the batch.
//
// One exponential or logarithm of each element may be spilled to a gradient's buffer, and not computed again.
//
// Each result is computed as early as it can be. So `group_mean(x)`, whose gradient needs only the sizes of
// the groups, reads its elements once.

namespace xloss::detail {

struct sweep_program {
    program code;
    sweep ports;
};

class sweep_planner {
public:
    static constexpr int max_sweeps = 64;

    program whole;
    plan shared;
    int sweep_count = 0;

    /// Plans the value and the gradients of the inputs in the set `wanted`; or else only the batch's
    /// statistics, for any gradients. With `spills`, sweeps may use the gradients' buffers as scratch.
    constexpr sweep_planner(lowering_function lower, form formula, const input_role* inputs, int count,
                            std::size_t numbers, std::uint64_t wanted, bool statistics_alone, bool spills)
        : whole(differentiate(lower, formula, inputs, count, false)) {
        shared.numbers = numbers;
        lay_out_statistics(statistics_alone);
        if (!statistics_alone) add_output(whole.value, formula.example(), {port_use::value});
        for (int i = 0; i < count; ++i) {
            if ((wanted >> i & 1U) == 0) continue;
            const grain rows = grain_of(inputs[i].holds);
            add_output(whole.gradients[i], rows == grain::batch ? grain::row : rows,
                       {rows == grain::batch ? port_use::input_sum : port_use::array, i});
        }
        const int results = output_count_;
        cut();
        order(results, spills);
    }

    /// The program of one sweep, numbered in the order in which they run.
    constexpr sweep_program extract(int number) const {
        const int time = times_[number];
        const grain rows = grain_at(time);
        sweep_program result{.code{}, .ports{.rows = rows, .phase = time / per_phase}};
        program& p = result.code;
        sweep& s = result.ports;

        const members found = members_of(time);
        for (int id = 0; id < code().size; ++id) s.has_columns |= found.has[id] && code()[id].per_element;
        for (int i = 0; i < output_count_; ++i)
            s.has_columns |= outputs_[i].time == time && is_per_element(outputs_[i]);

        int copy_of[max_instructions]{};
        for (int id = 0; id < code().size; ++id) {
            if (!found.has[id]) continue;
            instruction inst = code()[id];
            if (is_read(id, time)) {
                inst = leaf_for(id, s);
            } else if (inst.code == op::width && !s.has_columns) {
                inst = {.code = op::parameter, .index = static_cast<int>(shared.numbers)};
            } else if (inst.code == op::gather) {
                inst = {op::gather,
                        {copy_of[inst.operands[0]], none, none},
                        p.code[copy_of[source_of_gather(id)]].index};
            } else {
                for (int& operand : inst.operands) operand = operand == none ? none : copy_of[operand];
            }
            copy_of[id] = p.code.insert(inst);
        }

        std::fill_n(p.gradients, max_inputs, none);
        std::fill_n(p.range_checks, max_inputs, none);
        for (int i = 0; i < output_count_; ++i) {
            const output& o = outputs_[i];
            if (o.time != time) continue;
            s.has_value |= o.to.use == port_use::value;
            (o.to.use == port_use::value ? p.value : p.gradients[port_for(o, s)]) = copy_of[o.id];
        }
        for (int id = 0; id < whole.input_count; ++id) {
            if (!found.has[id] || whole.range_checks[id] == none || first_reader_[id] != time) continue;
            if (const instruction leaf = p.code[copy_of[id]]; leaf.code != op::parameter)
                p.range_checks[leaf.index] = outside_unit_interval(p.code, copy_of[id]);
        }

        p.input_count = s.port_count = std::max(s.port_count, 1);
        for (int i = 0; i < s.port_count; ++i) p.per_element[i] = s.ports[i].per_element;
        p.has_columns = s.has_columns;
        p.needs.two_classes = whole.needs.two_classes && s.has_columns;
        p.flat = whole.flat && rows == grain::row;
        p.has_long_value = whole.has_long_value;
        p.build_schedule();
        return result;
    }

private:
    // Sweeps run in the order of their time, which packs the phase, the round and the grain in that order of
    // significance. So within a round, values flow from the batch to the groups to the rows.
    static constexpr int per_round = 4, per_phase = 256, never = 0;

    static constexpr grain grain_at(int time) { return static_cast<grain>(time % per_round); }

    struct output {
        int id = none;
        int time = never;
        port_link to{};
    };

    struct members {
        bool has[max_instructions]{};
    };

    constexpr const graph& code() const { return whole.code; }

    static constexpr unsigned bit(grain rows) { return 1U << static_cast<unsigned>(rows); }

    static constexpr bool reduces_a_row(const instruction& inst) {
        return is_reduction(inst.code) || inst.code == op::gather;
    }

    constexpr int source_of_gather(int id) const {
        return code()[id].operands[1] != none ? code()[id].operands[1] : code()[id].index;
    }

    /// Calls `f` on each instruction that one needs.
    constexpr void each_operand(int id, auto f) const {
        for (const int operand : code()[id].operands) {
            if (operand != none) f(operand);
        }
        if (code()[id].code == op::gather) f(source_of_gather(id));
    }

    /// Whether a sweep over `rows` leaves an instruction to others. It repeats cheap arithmetic on scalars
    /// itself.
    constexpr bool comes_from_outside(int id, grain rows) const {
        const instruction& inst = code()[id];
        if (crosses_rows(inst.code) || (inst.code >= op::weight && inst.code <= op::element_input))
            return true;
        if (inst.rows >= rows || inst.rows == grain::constant || is_condition(inst.code)) return false;
        if (inst.code == op::negate && !inst.per_element) return false;
        return inst.rows == grain::group || inst.per_element || is_costly(inst.code) ||
               is_reduction(inst.code);
    }

    constexpr bool gathers_from(int input, int id) const {
        return code()[id].code == op::gather && source_of_gather(id) == input;
    }

    /// Whether the sweep at this time reads an instruction's result from memory, and does not compute it.
    constexpr bool is_read(int id, int time) const {
        if (time > spill_.time && (id == spill_.id || gathers_from(spill_.input, id))) return true;
        const bool was_kept = first_reader_[id] != never && first_reader_[id] < time &&
                              reduces_a_row(code()[id]) && code()[id].rows == grain_at(time);
        return was_kept || comes_from_outside(id, grain_at(time));
    }

    constexpr bool is_per_element(const output& o) const {
        const bool is_gradient = o.to.use == port_use::array || o.to.use == port_use::input_sum;
        return is_gradient ? whole.per_element[o.to.index] : code()[o.id].per_element;
    }

    /// The instructions that a sweep computes or reads.
    constexpr members members_of(int time) const {
        members found;
        for (int i = 0; i < output_count_; ++i) found.has[outputs_[i].id] |= outputs_[i].time == time;
        for (int id = code().size - 1; id >= 0; --id) {
            if (found.has[id] && !is_read(id, time))
                each_operand(id, [&](int operand) { found.has[operand] = true; });
        }
        return found;
    }

    constexpr void add_output(int id, grain rows, port_link to) {
        const instruction& inst = code()[id];
        if (output_count_ == max_outputs || inst.phase >= max_phases || inst.round >= per_phase / per_round)
            the_formula_is_too_large_split_it_into_several_losses();
        outputs_[output_count_++] = {
            id, inst.phase * per_phase + inst.round * per_round + static_cast<int>(rows), to};
        needed_by_[id] |= bit(rows);
    }

    constexpr int add_temporary(int id, origin from) {
        if (shared.temporary_count == max_temporaries)
            the_formula_is_too_large_split_it_into_several_losses();
        const instruction& inst = code()[id];
        shared.temporaries[shared.temporary_count] = {from, inst.rows, inst.per_element, inst.index};
        temporary_of_[id] = ++shared.temporary_count;
        return temporary_of_[id] - 1;
    }

    /// Places every statistic that the value or any gradient needs, so that all plans of a formula agree on
    /// them.
    constexpr void lay_out_statistics(bool are_wanted) {
        members used;
        used.has[whole.value] = true;
        for (int i = 0; i < whole.input_count; ++i) {
            if (whole.gradients[i] != none) used.has[whole.gradients[i]] = true;
        }
        for (int id = code().size - 1; id >= 0; --id) {
            if (!used.has[id]) continue;
            const instruction& inst = code()[id];
            each_operand(id, [&](int operand) { used.has[operand] = true; });
            shared.phases = std::max(shared.phases, inst.phase);
            shared.fingerprint = hash_step(shared.fingerprint, std::bit_cast<std::uint64_t>(inst.value));
            const auto [a, b, c] = inst.operands;
            for (const int field : {id, static_cast<int>(inst.code), inst.index, a, b, c})
                shared.fingerprint = hash_step(shared.fingerprint, static_cast<std::uint64_t>(field));
        }
        if (shared.phases >= max_phases) the_formula_is_too_large_split_it_into_several_losses();

        for (int part = 0; part < 2 * shared.phases; ++part) {
            affine_size& next = shared.statistics[part + 1] = shared.statistics[part];
            for (int id = 0; id < code().size; ++id) {
                const instruction& inst = code()[id];
                if (!used.has[id] || !reduces_batch(inst.code) ||
                    2 * (inst.phase - 1) + is_maximum_across(inst.code) != part)
                    continue;
                shared.temporaries[add_temporary(id, origin::statistic)].place = next;
                next.grow(inst.per_element);
                if (are_wanted) needed_by_[id] |= bit(grain::batch);
            }
        }
    }

    /// Finds the values that pass between sweeps, from the results back to the inputs.
    constexpr void cut() {
        for (int id = code().size - 1; id >= 0; --id) {
            const instruction& inst = code()[id];
            bool passed_on = false;
            for (const grain rows : {grain::row, grain::group, grain::batch}) {
                if ((needed_by_[id] & bit(rows)) == 0) continue;
                if (!comes_from_outside(id, rows)) {
                    each_operand(id, [&](int operand) { needed_by_[operand] |= bit(rows); });
                } else if (!std::exchange(passed_on, true)) {
                    pass_on(id, inst);
                }
            }
        }
    }

    /// Gives a temporary to a value that a sweep reads, and has an earlier sweep compute it unless the call
    /// provides it.
    constexpr void pass_on(int id, const instruction& inst) {
        const bool is_max = is_maximum_across(inst.code);
        if (reduces_batch(inst.code)) {
            add_output(inst.operands[0], grain_before(inst.code),
                       {is_max ? port_use::batch_max : port_use::batch_sum, temporary_of_[id] - 1});
        } else if (inst.code == op::ctc) {
            add_output(inst.operands[0], grain::row, {port_use::scan, scan_of(id)});
        } else if (inst.code == op::ctc_slope) {
            const int scan = scan_of(inst.operands[0]);
            shared.temporaries[add_temporary(id, origin::slopes)].input = scan;
            needed_by_[inst.operands[0]] |= bit(grain::group);
        } else if (reduces_group(inst.code)) {
            add_output(
                inst.operands[0], grain::row,
                {is_max ? port_use::group_max : port_use::group_sum, add_temporary(id, origin::sweep)});
        } else if (inst.code == op::weight || inst.code == op::group_size) {
            add_temporary(id, inst.code == op::weight ? origin::weight : origin::group_size);
        } else if (id >= whole.input_count) {
            add_output(id, inst.rows, {port_use::temporary, add_temporary(id, origin::sweep)});
        } else if (inst.rows != grain::row) {
            add_temporary(id, origin::input);
        }
    }

    /// The temporary of a scan. Its second operand is a number.
    constexpr int scan_of(int id) {
        if (temporary_of_[id] == 0) {
            const instruction& number = code()[code()[id].operands[1]];
            temporary& added = shared.temporaries[add_temporary(id, origin::scan)];
            added.input = number.code == op::parameter ? number.index : none;
            added.literal = number.value;
        }
        return temporary_of_[id] - 1;
    }

    /// Settles the times of the first `results` outputs, which are the value and the gradients. A gradient
    /// may overwrite its input, so it waits for the last sweep that reads such an array.
    constexpr void order(int results, bool spills) {
        const auto is_dense = [&](const output& o) {
            return o.to.use == port_use::array && is_per_element(o);
        };
        int dense_time = never;
        for (int i = 0; i < results; ++i) {
            output& result = outputs_[i];
            if (is_dense(result)) dense_time = std::max(dense_time, result.time);
            for (int k = 0; k < output_count_ && !is_dense(result); ++k) {
                if (grain_at(outputs_[k].time) == grain_at(result.time))
                    result.time = std::max(result.time, outputs_[k].time);
            }
        }
        dense_time = std::max(dense_time, walk(false));
        for (int i = 0; i < results; ++i) {
            if (is_dense(outputs_[i])) outputs_[i].time = dense_time;
        }
        for (int i = 0; i < results && spills && spill_.id == none; ++i) {
            if (is_dense(outputs_[i])) find_spill(outputs_[i].to.index, dense_time);
        }
        walk(true);
    }

    /// Looks for a long instruction that the sweep at `last` would compute again, and spills it to the buffer
    /// of an input's gradient. That may be the input's own memory, so no later sweep may read the input.
    constexpr void find_spill(int input, int last) {
        walk(false);
        const members again = members_of(last);
        for (int id = code().size - 1; id >= 0; --id) {
            const instruction& inst = code()[id];
            if (!again.has[id] || !is_long(inst.code) || !inst.per_element || inst.rows != grain::row ||
                first_reader_[id] == last)
                continue;
            spill_ = {id, input, first_reader_[id]};
            bool reads_input = false;
            for (int time = next_after(spill_.time); time != never; time = next_after(time))
                reads_input |= members_of(time).has[input];
            if (reads_input) continue;

            add_output(id, grain::row, {port_use::spill, input});
            outputs_[output_count_ - 1].time = spill_.time;
            for (int other = 0; other < code().size; ++other) {
                if (!gathers_from(input, other) || first_reader_[other] <= spill_.time) continue;
                add_output(other, grain::row, {port_use::temporary, add_temporary(other, origin::sweep)});
                outputs_[output_count_ - 1].time = spill_.time;
            }
            return;
        }
        spill_ = {};
    }

    /// Goes through the sweeps in order, and returns the time of the last that reads the batch's elements.
    /// With `keeps`, it adds a temporary for each reduction along a row that a later sweep needs again.
    constexpr int walk(bool keeps) {
        std::fill_n(first_reader_, code().size, never);
        sweep_count = 0;
        int last_reader = never;
        for (int time = next_after(never); time != never; time = next_after(time)) {
            if (sweep_count == max_sweeps) the_formula_is_too_large_split_it_into_several_losses();
            times_[sweep_count++] = time;
            const members found = members_of(time);
            for (int id = 0; id < code().size; ++id) {
                const instruction& inst = code()[id];
                if (!found.has[id] || (id >= whole.input_count && inst.rows != grain_at(time))) continue;
                if (inst.code == op::element_input && inst.rows == grain::row) last_reader = time;
                if (first_reader_[id] == never) first_reader_[id] = time;
                if (keeps && temporary_of_[id] == 0 && reduces_a_row(inst) && is_read(id, time)) {
                    add_output(id, inst.rows, {port_use::temporary, add_temporary(id, origin::sweep)});
                    outputs_[output_count_ - 1].time = first_reader_[id];
                }
            }
        }
        return last_reader;
    }

    constexpr int next_after(int time) const {
        int next = never;
        for (int i = 0; i < output_count_; ++i) {
            if (const int other = outputs_[i].time; other > time && (next == never || other < next))
                next = other;
        }
        return next;
    }

    static constexpr int add_port(sweep& s, sweep_port port) {
        if (s.port_count == max_inputs) the_formula_is_too_large_split_it_into_several_losses();
        s.ports[s.port_count] = port;
        return s.port_count++;
    }

    /// The leaf by which a sweep reads an array or a temporary.
    constexpr instruction leaf_for(int id, sweep& s) const {
        const instruction& inst = code()[id];
        const port_link source = id == spill_.id ? port_link{port_use::spill, spill_.input}
                                 : temporary_of_[id] == 0
                                     ? port_link{port_use::array, id}
                                     : port_link{port_use::temporary, temporary_of_[id] - 1};
        if (inst.rows == grain::batch && !inst.per_element) {
            s.scalars[s.scalar_count++] = source.index;
            return {.code = op::parameter, .index = static_cast<int>(shared.numbers) + s.scalar_count};
        }
        return {.code = inst.per_element ? op::element_input : op::row_input,
                .index = add_port(s, {inst.per_element, source})};
    }

    /// An array's gradient shares its port, by which a kernel knows whether it overwrites the array.
    constexpr int port_for(const output& o, sweep& s) const {
        for (int i = 0; i < s.port_count && is_callers_memory(o.to.use); ++i) {
            if (!is_callers_memory(s.ports[i].source.use) || s.ports[i].source.index != o.to.index) continue;
            s.ports[i].target = o.to;
            return i;
        }
        return add_port(s, {is_per_element(o), {}, o.to});
    }

    static constexpr int max_outputs = max_temporaries + max_inputs + 1;

    struct spilled_value {
        int id = none, input = none;
        int time = never;  ///< of the sweep that writes it
    };

    spilled_value spill_{};
    output outputs_[max_outputs]{};
    int output_count_ = 0;
    int times_[max_sweeps]{};
    unsigned needed_by_[max_instructions]{};  // a bit for each grain whose sweeps need it
    int temporary_of_[max_instructions]{};    // its number plus one, so that they start empty
    int first_reader_[max_instructions]{};    // the time of the first sweep of its own grain that has it
};

/// In place of the inputs whose gradients are wanted: a plan for the batch's statistics alone.
struct statistics_alone {};

/// The sweeps of formula `F`, with the gradients of the inputs in the list `Wanted`. A step's statistics must
/// serve any of them, so a formula that has some is always differentiated by every input.
template <formula F, class Wanted, bool Spills = false>
struct planned_sweeps {
    static constexpr bool counts = std::is_same_v<Wanted, statistics_alone>;
    using taped = mp::mp_if_c<form_of<F>.reduces_batch, mp::mp_remove_if<inputs_of<F>, is_label>, Wanted>;
    using inputs = kernel_inputs<F, taped>;
    using roles = input_roles<inputs, taped>;

    template <class... Inputs>
    static constexpr std::uint64_t set_of(mp::mp_list<Inputs...> /*inputs*/) {
        return (0U | ... | (std::uint64_t{1} << mp::mp_find<inputs, Inputs>::value));
    }

    static constexpr sweep_planner planner{lowering_for<F, taped>(),
                                           form_of<F>,
                                           roles::inputs,
                                           roles::input_count,
                                           F::count,
                                           set_of(mp::mp_if_c<counts, mp::mp_list<>, Wanted>{}),
                                           counts,
                                           Spills};
    static constexpr plan shared = planner.shared;
};

/// One sweep of a `planned_sweeps`, as a kernel takes a program.
template <class Sweeps, int Number>
struct compiled_sweep {
    static constexpr sweep_program extracted = Sweeps::planner.extract(Number);
    static constexpr const program& value = extracted.code;
    static constexpr sweep ports = extracted.ports;
    static constexpr std::size_t parameter_count = Sweeps::shared.numbers + 1 + ports.scalar_count;
};

/// A formula's whole program, for what it says of the formula.
template <formula F, class Wanted = mp::mp_list<>>
constexpr const program& program_of() {
    if constexpr (spans_rows<F>) {
        return planned_sweeps<F, Wanted>::planner.whole;
    } else {
        return compiled<F, Wanted>::value;
    }
}

}  // namespace xloss::detail
