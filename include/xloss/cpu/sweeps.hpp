#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include <xloss/call/driver.hpp>
#include <xloss/call/phases.hpp>
#include <xloss/cpu/feeder.hpp>
#include <xloss/cpu/groups.hpp>
#include <xloss/reduction/column_totals.hpp>

// Runs a formula that spans rows, one sweep of its plan after another.

namespace xloss::detail::XLOSS_ISA {

template <class T>
struct sweep_kernel {
    const sweep& ports;
    kernel_function<T> kernel;
};

template <class T>
struct sweep_kernels;

/// One replica's temporaries, and its sweeps over them.
template <class T>
class sweep_runner : public call_phases {
public:
    /// Every gradient is multiplied by `scale`. If the divisor is 0, `counts` is false, and every row is
    /// dead.
    sweep_runner(const sweep_kernels<T>& kernels, const checked_call& batch, const converter<T>& convert,
                 const double* numbers, const communicator& replica, row_range rows, T scale, bool counts)
        : call_phases(kernels.shared, batch, numbers),
          heads_(batch.open_heads(replica, rows, all_statistics() * sizeof(exact_accumulator))),
          kernels_(kernels),
          plan_(kernels.shared),
          batch_(batch),
          convert_(convert),
          rows_(rows),
          scale_(scale),
          counts_(counts),
          groups_(batch, convert, rows, batch.formula.has_groups()),
          parameters_(plan_.numbers + 1 + max_temporaries),
          memory_(place_temporaries()) {
        std::copy_n(numbers, plan_.numbers, parameters_.data())[0] = static_cast<double>(batch.width);
        for (int t = 0; t < plan_.temporary_count; ++t) load(t);
    }

    /// Where a sweep leaves its terms. Without `sums` and `maxima`, the phase's statistics are known already.
    struct totals {
        exact_accumulator* sums = nullptr;
        running_max* maxima = nullptr;
        exact_accumulator* input_sums = nullptr;  ///< the gradients of the scalars and columns
        exact_accumulator* loss = nullptr;
    };

    /// Runs the sweeps of a phase. `statistics` holds those of the earlier ones.
    void run_phase(int phase, const double* statistics, const totals& into) {
        for (int t = 0; t < plan_.temporary_count; ++t) {
            const temporary& each = plan_.temporaries[t];
            const std::size_t place = each.place.at(batch_.width);
            if (each.from == origin::statistic && place >= statistics_before(std::max(2 * phase - 2, 0)) &&
                place < statistics_before(2 * phase))
                std::transform(statistics + place, statistics + place + columns_of(each), data(t),
                               [](double x) { return static_cast<T>(x); });
        }
        if (batch_.width == 0) return;  // only an empty batch has that width, and no kernel takes it
        row_range block{rows_.begin, rows_.begin, rows_.first_group, rows_.first_group};
        do {
            block = block_after(block);
            for (const sweep_kernel<T>& next : kernels_.sweeps) {
                if (next.ports.phase == phase && has_effect(next.ports, into)) run_sweep(next, block, into);
            }
        } while (block.end_group != rows_.end_group);
    }

    std::size_t input_sums_before(std::size_t end) const {
        return call_phases::input_sums_before(end, kernels_.ports);
    }

    void write_input_sums(const exact_accumulator* sums) const {
        const simd::scratch<T> rounded(batch_.width + max_block_rows);
        std::fill_n(rounded.data(), batch_.width + max_block_rows, T{0});
        for (std::size_t i = 0; i < batch_.formula.inputs.size(); ++i) {
            const std::size_t first = input_sums_before(i), count = input_sums_before(i + 1) - first;
            for (std::size_t k = 0; k < count; ++k)
                rounded.data()[k] = static_cast<T>(sums[first + k].value());
            if (const array_argument* const a = batch_.find(batch_.formula.inputs[i], true);
                a != nullptr && count != 0)
                convert_.write(*a, 0, count, 1, rounded.data());
        }
    }

private:
    using feeder = chunk_feeder<T>;

    /// Reduces a port's terms down the columns. It uses one of its two members.
    struct reducer {
        column_totals rounded;
        exact_column_sums exact;
    };

    std::size_t count_of(grain rows) const { return grain_range(rows_, rows).count; }
    std::size_t first_of(grain rows) const { return grain_range(rows_, rows).first; }

    /// Groups that do not depend on each other go through all the sweeps a few at a time, so that the later
    /// sweeps find them in the cache. The tiles of a head take a whole sweep.
    row_range block_after(const row_range& last) const {
        constexpr std::size_t block_bytes = 1 << 20;
        if (plan_.phases != 0 || !batch_.formula.whole.reduces_groups || heads_ != nullptr) return rows_;
        const std::size_t row = last.end + block_bytes / sizeof(T) / batch_.width;
        const std::size_t end = row < rows_.end ? groups_.containing(row) + 1 : rows_.end_group;
        return {last.end, end == rows_.end_group ? rows_.end : groups_.first_row(end), last.end_group, end};
    }

    std::size_t columns_of(const temporary& t) const { return t.per_element ? batch_.width : 1; }

    /// Weights that are all 1 take no memory, since the feeder fills a row buffer with ones.
    bool is_stored(const temporary& t) const {
        if (t.from == origin::slopes) return false;
        return t.from != origin::weight || t.rows == grain::group || batch_.has_row_weights();
    }

    std::size_t place_temporaries() {
        std::size_t size = 0;
        for (int t = 0; t < plan_.temporary_count; ++t) {
            const temporary& each = plan_.temporaries[t];
            places_[t] = size;
            if (is_stored(each))
                size += (count_of(each.rows) * columns_of(each) / max_block_rows + 2) * max_block_rows;
        }
        return size;
    }

    /// A temporary's values, from those of a row or a group on.
    T* data(int t) const { return memory_.data() + places_[t]; }
    T* data(int t, std::size_t from) const {
        const temporary& each = plan_.temporaries[t];
        return data(t) + (each.rows == grain::batch ? 0 : (from - first_of(each.rows)) * columns_of(each));
    }

    /// Fills a temporary that no sweep computes. It clears those of groups, since no reduction writes to a
    /// group that has no rows.
    void load(int t) {
        const temporary& each = plan_.temporaries[t];
        const std::size_t count = count_of(each.rows) * columns_of(each);
        if (each.from == origin::input) {
            const array_argument& a =
                *batch_.find(batch_.formula.inputs[static_cast<std::size_t>(each.input)], false);
            if (count != 0) convert_.read(a, first_of(each.rows), count, data(t));
        } else if (each.from == origin::group_size) {
            std::copy_n(groups_.sizes(), count, data(t));
        } else if (each.from == origin::weight && each.rows == grain::group) {
            std::copy_n(groups_.weights(), count, data(t));
        } else if (each.from == origin::weight && is_stored(each)) {
            row_weights<T>(batch_, convert_)
                .each_weighed(rows_, [&](std::size_t first, std::size_t size, const T* weights) {
                    std::copy_n(weights, size, data(t, first));
                });
        } else if (each.rows != grain::row) {
            std::fill_n(data(t), count, T{0});
        }
        if (each.from == origin::scan) open_scan(t);
    }

    [[gnu::noinline]] void open_scan(int t) {
        const temporary& scan = plan_.temporaries[t];
        const bool has_slopes = std::any_of(
            plan_.temporaries, plan_.temporaries + plan_.temporary_count,
            [t](const temporary& each) { return each.from == origin::slopes && each.input == t; });
        scans_.resize(static_cast<std::size_t>(t));
        scans_.push_back(kernels_.make_scan(
            batch_, groups_, rows_, scan.input != none ? parameters_.data()[scan.input] : scan.literal,
            has_slopes));
    }

    group_scan<T>& scan_of(int t) const { return *scans_[static_cast<std::size_t>(t)]; }

    static bool is_skipped(port_use use, const totals& into) {
        const bool is_statistic = use == port_use::batch_sum || use == port_use::batch_max;
        return use == port_use::unused || (is_statistic && into.sums == nullptr && into.maxima == nullptr);
    }

    static bool has_effect(const sweep& s, const totals& into) {
        return s.has_value || !std::all_of(s.ports, s.ports + s.port_count, [&](const sweep_port& p) {
                   return is_skipped(p.target.use, into);
               });
    }

    exact_accumulator* sums_for(const sweep& s, port_link to, const totals& into) const {
        return to.use == port_use::input_sum
                   ? into.input_sums + input_sums_before(static_cast<std::size_t>(to.index))
                   : into.sums + place_in(2 * s.phase, to.index);
    }

    static bool is_exact(port_use use) { return use == port_use::batch_sum || use == port_use::input_sum; }

    void run_sweep(const sweep_kernel<T>& next, const row_range& block, const totals& into) {
        const sweep& s = next.ports;
        const std::span ports(s.ports, static_cast<std::size_t>(s.port_count));
        for (int k = 0; k < s.scalar_count; ++k)
            parameters_.data()[plan_.numbers + 1 + static_cast<std::size_t>(k)] = *data(s.scalars[k]);

        const auto layout_of = [&](const sweep_port& p) {
            return column_layout(p.per_element ? batch_.width : 1);
        };
        const auto doubles_for = [&](const sweep_port& p) -> std::size_t {
            if (p.target.use < port_use::group_sum || is_skipped(p.target.use, into)) return 0;
            return layout_of(p).size() * (!is_exact(p.target.use) ? 1
                                          : p.per_element         ? exact_column_sums::max_levels
                                                                  : 0);
        };
        std::size_t doubles = 0;
        for (const sweep_port& p : ports) doubles += doubles_for(p);
        const simd::scratch<double> bins(doubles);
        const simd::scratch<reducer> reducers(ports.size());

        feeder arrays(batch_, convert_, heads_.get(), ports.size());
        double* free_bins = bins.data();
        for (std::size_t i = 0; i < ports.size(); free_bins += doubles_for(ports[i++])) {
            const sweep_port& p = ports[i];
            connect(arrays, i, feeder::source, p.source, p.per_element, s.rows);
            connect(arrays, i, feeder::target, p.target, p.per_element, s.rows);
            reducer& r = *std::construct_at(reducers.data() + i);
            if (doubles_for(p) == 0) continue;
            if (is_exact(p.target.use)) {
                r.exact = {layout_of(p), free_bins, sums_for(s, p.target, into)};
            } else {
                r.rounded = {layout_of(p), p.target.use != port_use::group_sum, free_bins};
            }
        }

        const row_weights<T> weights(batch_, convert_, !batch_.formula.whole.couples_examples());
        const bool unweighted = s.rows == grain::batch ||
                                (s.rows == grain::row && counts_ && weights.are_all_1() && !drops_groups());
        const auto before = [&](std::size_t first, std::size_t count, T* weighed, operand* operands) {
            count = fetch(s, first, count, operands);
            if (s.rows == grain::row) weigh_rows(weights, first, count, weighed);
            if (s.rows == grain::group) weigh_groups(first, count, weighed);
            if (s.rows != grain::batch && !counts_) feeder::fill(weighed, count, 0);
            if (!scans_.empty()) fetch_slopes(s, first, count, operands);
            return count;
        };
        const auto after = [&](std::size_t first, const chunk<T>& done, const bad_element& found) {
            if (found.input != none) fail_range(s, first, found);
            for (std::size_t i = 0; i < ports.size(); ++i) {
                if (!is_skipped(ports[i].target.use, into))
                    deliver(s, ports[i], reducers.data()[i], static_cast<T*>(done.gradients[i].data), first,
                            done, into);
            }
            if (s.has_value) arrays.take_values(first, done, *into.loss);
        };
        // The runner takes much of the stack that a call may use, so the buffers come from the pool.
        arrays.template run<simd::scratch<T>>(
            next.kernel,
            {0, s.has_columns ? batch_.width : 1, parameters_.data(), {}, {}, {}, unweighted, scale_, {}},
            grain_range(block, s.rows).first, grain_range(block, s.rows).end(), before, after);

        for (std::size_t i = 0; i < ports.size(); ++i) {
            reducer& r = reducers.data()[i];
            r.exact.flush();
            if (ports[i].target.use != port_use::batch_max || into.maxima == nullptr) continue;
            running_max* const maxima = into.maxima + place_in(2 * s.phase + 1, ports[i].target.index);
            r.rounded.take(count_of(s.rows),
                           [&](std::size_t column, double x) { maxima[column] += running_max(x); });
        }
    }

    /// Gives one side of a port its array or a buffer. A kernel reaches most temporaries in place.
    void connect(feeder& arrays, std::size_t port, typename feeder::side which, port_link link,
                 bool per_element, grain rows) const {
        const auto input = static_cast<std::size_t>(link.index);
        if (is_callers_memory(link.use)) {
            arrays.connect(port, which, batch_.formula.inputs[input], kernels_.ports[input],
                           link.use == port_use::spill);
        } else if (link.use == port_use::temporary
                       ? needs_buffer(plan_.temporaries[link.index], per_element, rows)
                       : link.use != port_use::unused) {
            arrays.add_buffer(port, which, per_element);
        }
    }

    /// Whether a sweep over `rows` must have a temporary repeated, and so cannot reach it in place.
    bool needs_buffer(const temporary& t, bool per_element, grain rows) const {
        return !is_stored(t) || (!per_element && t.rows != rows);
    }

    /// Gives a chunk its temporaries, and returns its number of rows. A chunk that reads a group's value for
    /// each column ends with that group.
    std::size_t fetch(const sweep& s, std::size_t first, std::size_t count, operand* operands) const {
        for (int i = 0; i < s.port_count; ++i) {
            const sweep_port& p = s.ports[i];
            const std::ptrdiff_t stride = p.per_element ? static_cast<std::ptrdiff_t>(batch_.width) : 1;
            if (p.target.use == port_use::temporary)
                operands[i + int{feeder::target}] = {data(p.target.index, first), stride};
            if (p.source.use != port_use::temporary) continue;
            const int t = p.source.index;
            const temporary& source = plan_.temporaries[t];
            const bool by_group = source.rows == grain::group && s.rows == grain::row;
            if (p.per_element && by_group) {
                const std::size_t group = groups_.containing(first);
                count = std::min(count, groups_.first_row(group + 1) - first);
                operands[i] = {data(t, group), 0};
            } else if (by_group) {
                groups_.spread(data(t), first, count, static_cast<T*>(operands[i].data));
            } else if (is_stored(source)) {
                operands[i] = {data(t, first), source.rows == s.rows ? stride : 0};
            }
        }
        return count;
    }

    [[gnu::noinline]] void fetch_slopes(const sweep& s, std::size_t first, std::size_t count,
                                        const operand* operands) const {
        for (int i = 0; i < s.port_count; ++i) {
            const port_link source = s.ports[i].source;
            if (source.use != port_use::temporary || plan_.temporaries[source.index].from != origin::slopes)
                continue;
            scan_of(plan_.temporaries[source.index].input)
                .slopes(first, count, static_cast<T*>(operands[i].data));
        }
    }

    void weigh_rows(const row_weights<T>& weights, std::size_t first, std::size_t count, T* weighed) const {
        if (weights.are_all_1() && !drops_groups()) return weights.read_labels(first, count, weighed);
        weights.template weigh<false>(first, count, weighed);
        if (!drops_groups()) return;
        groups_.each_segment(first, count, [&](const segment& part) {
            if (groups_.weights()[part.group - rows_.first_group] == 0)
                std::fill_n(weighed + part.offset, part.rows, T{0});
        });
    }

    void weigh_groups(std::size_t first, std::size_t count, T* weighed) const {
        using V = row_lanes<T>;
        const bool drops = drops_groups();
        const T* const from = (drops ? groups_.weights() : groups_.sizes()) + (first - rows_.first_group);
        each_block<T>(count, [=](std::size_t i) {
            (drops ? V::load(from + i) : smaller(V::load(from + i), V(1))).store(weighed + i);
        });
    }

    /// Takes what a kernel has written to a port's buffer. It has given the dead rows 0.
    void deliver(const sweep& s, const sweep_port& p, reducer& r, T* terms, std::size_t first,
                 const chunk<T>& done, const totals& into) const {
        const std::size_t width = p.per_element ? batch_.width : 1;
        const port_use use = p.target.use;
        const int t = p.target.index;
        if ((use == port_use::group_max || use == port_use::batch_max) && !done.unweighted) {
            for (std::size_t row = 0; row < done.rows; ++row) {
                if (done.weights[row] == 0)
                    std::fill_n(terms + row * width, width, -std::numeric_limits<T>::infinity());
            }
        }
        if (is_exact(use)) {
            p.per_element ? r.exact.add(terms, done.rows)
                          : add_exactly(*sums_for(s, p.target, into), terms, done.rows);
        } else if (use == port_use::scan) {
            scan_of(t).add(terms, done.weights, first, done.rows, data(t));
        } else if (use == port_use::batch_max) {
            r.rounded.add(terms, done.rows, first - first_of(s.rows));
        } else if (use == port_use::group_sum || use == port_use::group_max) {
            groups_.reduce(r.rounded, terms, first, done.rows, data(t));
        }
    }

    [[noreturn]] void fail_range(const sweep& s, std::size_t first, const bad_element& found) const {
        const port_link source = s.ports[found.input].source;
        const int input =
            source.use == port_use::array ? source.index : plan_.temporaries[source.index].input;
        fail_probability(batch_.formula.inputs[static_cast<std::size_t>(input)].name, found.value,
                         {batch_, first + found.row, s.rows == grain::group});
    }

    std::unique_ptr<head_tiles> heads_;
    const sweep_kernels<T>& kernels_;
    const plan& plan_;
    const checked_call& batch_;
    const converter<T>& convert_;
    row_range rows_;
    T scale_;
    bool counts_;
    std::size_t places_[max_temporaries];
    group_table<T> groups_;
    simd::scratch<double> parameters_;  // the formula's numbers, the width, and a sweep's scalars
    simd::scratch<T> memory_;
    std::vector<std::unique_ptr<group_scan<T>>> scans_;  // by temporary
};

/// `count` objects on loan from the thread's pool, each with its default value.
template <class Object>
struct initialised : simd::scratch<Object> {
    explicit initialised(std::size_t count) : simd::scratch<Object>(count), all(this->data(), count) {
        std::uninitialized_value_construct(all.begin(), all.end());
    }

    std::span<Object> all;
};

/// The kernels of a formula that spans rows, for one choice of element types and gradients.
template <class T>
struct sweep_kernels {
    using real = T;

    const signature& formula;
    const port_type* ports;  ///< by input
    const plan& shared;
    std::span<const sweep_kernel<T>> sweeps;
    typename group_scan<T>::maker make_scan;

    /// Checks the labels and weights of some rows, and counts their examples. It reads them as `Counted`.
    template <class Counted>
    static row_count count(const checked_call& batch, const converter<Counted>& convert, row_range rows) {
        // A reduction across rows reads a row of weight 0, so its label is checked too.
        if (batch.formula.whole.couples_examples() && batch.has_row_weights())
            row_weights<Counted>(batch, convert, false).count(rows);
        const row_count counted = row_weights<Counted>(batch, convert).count(rows);
        return batch.formula.per_group() ? group_table<Counted>(batch, convert, rows, true).count() : counted;
    }

    void run(const checked_call& batch, const converter<T>& convert, const double* numbers,
             const communicator& replica, row_range rows, const scaling& by, exact_accumulator& loss) const {
        const execution_context& where = batch.described.where;
        call_phases(shared, batch, numbers).check_extent(replica);
        sweep_runner<T> runner(*this, batch, convert, numbers, replica, rows, static_cast<T>(by.multiplier),
                               by.divisor != 0.0);
        const initialised<double> found(runner.all_statistics());
        const initialised<exact_accumulator> input_sums(runner.input_sums_before(formula.inputs.size()));

        std::ranges::copy(runner.counted_statistics(rows), found.data());

        // A call without gradients may end before the formula's last phase.
        for (int phase = 0, last = sweeps.back().ports.phase; phase <= last; ++phase) {
            const bool exchanges = !runner.is_counted() && phase != last;
            const initialised<exact_accumulator> sums(exchanges ? runner.statistics_in(2 * phase) : 0);
            const initialised<running_max> maxima(exchanges ? runner.statistics_in(2 * phase + 1) : 0);
            runner.run_phase(phase, found.data(), {sums.data(), maxima.data(), input_sums.data(), &loss});
            join_statistics(replica, sums.all, maxima.all,
                            found.data() + runner.statistics_before(2 * phase));
        }

        // A call that shards has one buffer for all its replicas, so that gets the whole gradient.
        if (input_sums.all.empty()) return;
        if (where.strategy != nullptr) replica.sum_exactly(input_sums.all);
        if (where.strategy == nullptr || replica.local_index() == 0)
            runner.write_input_sums(input_sums.data());
    }

    /// Adds a micro-batch's terms to the phase that `loss.count` is in.
    [[gnu::noinline]] void add_statistics(call& c, const converter<T>& convert, const double* numbers) const {
        const default_environment environment;
        simd::require_strict_math();
        checked_call batch(c, formula, dtype_of<T>);
        if (batch.rows == 0) return;  // so it may have any width
        for (array_argument& a : c.arrays) batch.bind(a);
        sweep_runner<T> runner(*this, batch, convert, numbers, single_device, batch.part(0, 1), 1, true);

        statistics_counter& counter = *c.where.counter;
        const int last = counter.phase;
        runner.announce_to(counter);
        for (int phase = 0; phase < last; ++phase) runner.run_phase(phase, counter.known.values.data(), {});
        runner.run_phase(last, counter.known.values.data(), {counter.sums.data(), counter.maxima.data()});
    }
};

}  // namespace xloss::detail::XLOSS_ISA
