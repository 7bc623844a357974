#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include <xloss/call/phases.hpp>
#include <xloss/cuda/arrays.hpp>
#include <xloss/cuda/kernels.hpp>

// Enqueues one replica's part of a call, by the plan that the host follows. A formula of one row is one
// kernel, which weighs its rows itself. Any other has its rows and groups weighed first. Its sweeps then
// write the terms of each reduction across rows to a buffer, which another kernel reduces.

namespace xloss::detail::gpu {

/// Whether a call is one sweep, which reads the masks and the weights itself.
inline bool is_fused(const device_kernels& kernels, const checked_call& batch) {
    return &kernels.shared == &no_temporaries &&
           std::ranges::none_of(batch.described.arrays, &parameter_name::is_product);
}

class device_runner : public call_phases {
public:
    device_runner(const device_kernels& kernels, const checked_call& batch, const double* numbers,
                  const communicator& replica, row_range rows, const device_stream& on)
        : call_phases(kernels.shared, batch, numbers),
          kernels_(kernels),
          plan_(kernels.shared),
          batch_(batch),
          replica_(replica),
          rows_(rows),
          on_(on) {
        work_.numbers = numbers;
        work_.batch_width = batch.width;
        work_.result = {&on.results->result};
        for (std::size_t i = 0; i < inputs().size(); ++i) {
            if (inputs()[i].is == role::input && inputs()[i].per_element())
                work_.column_bytes += size_of(kernels.ports[i].element);
        }
        if (work_.column_bytes == 0) work_.column_bytes = sizeof(float);
    }

    /// Checks the labels and the weights, and counts the examples into the results' `count`.
    void weigh() {
        using total = weighing::total;
        const total counted = batch_.described.by == divisor::weight ? total::weights : total::live_rows;
        const bool per_group = batch_.formula.per_group();
        strided labels[max_inputs];
        for (std::size_t i = 0, next = 0; i < inputs().size(); ++i) {
            if (inputs()[i].is_label()) labels[next++] = array_of(i, false);
        }
        if (!is_fused()) of_rows_ = {make<float>(rows_.size()), make<float>(rows_.size())};
        kernels_.weigh(rules_of_call(), labels,
                       job_for(grain::row, per_group ? total::nothing : counted, false), on_);
        if (!batch_.formula.has_groups()) return;

        index_rows();
        sizes_ = make<float>(rows_.groups());
        reduce_each_group({of_rows_.live, nullptr, bounds_.rows, 1}, false, sizes_);
        of_groups_ = {make<float>(rows_.groups()), make<float>(rows_.groups())};
        weight_rules rules{.weights = strided_of(batch_.group_weight),
                           .mask = rows_from(rows_.first_group, sizes_, 1),
                           .class_weights = {},
                           .takes_any_weight = batch_.described.signed_weights,
                           .are_groups = true};
        launch_weighing<0>(rules, nullptr, job_for(grain::group, per_group ? counted : total::nothing, true),
                           on_);
        if (!drops_groups()) return;

        rules.weights = rows_from(rows_.begin, of_rows_.weights, 1);
        rules.mask = seen_from(grain::row, grain::group, of_groups_.weights, 1);
        launch_weighing<0>(rules, nullptr, job_for(grain::row, total::nothing, true), on_);
    }

    /// Runs the sweeps. Unless the call `is_fused`, they come after `weigh`.
    void run(const divisor_source& by) {
        check_extent(replica_);
        work_.by = by;
        load_temporaries(counted_statistics(rows_));
        on_.run(convert_numbers{rows_from(0, on_.statistics.data(), 1, dtype::f64), 0, statistics_},
                on_.statistics.size());
        input_sums_ = make_zeros<binned_accumulator>(input_sums_before(inputs().size(), kernels_.ports));
        // A call without gradients may end before the formula's last phase.
        for (int phase = 0, last = kernels_.sweeps.back().ports.phase; phase <= last; ++phase) {
            const bool exchanges = !is_counted() && phase != last;
            run_phase(phase, exchanges);
            if (exchanges) join_statistics(phase);
        }
        write_input_sums();
    }

    /// Adds a micro-batch's terms to the phase that `loss.count` is in. It waits for them.
    void add_statistics(statistics_counter& counter) {
        announce_to(counter);
        load_temporaries(counter.known.values);
        for (int phase = 0; phase <= counter.phase; ++phase) run_phase(phase, phase == counter.phase);

        std::vector<binned_accumulator> sums(sums_.size());
        std::vector<word> maxima(maxima_.size());
        on_.download(sums_.data(), std::span(sums));
        on_.download(maxima_.data(), std::span(maxima));
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i].add_to(counter.sums[i]);
        for (std::size_t i = 0; i < maxima.size(); ++i)
            counter.maxima[i] += running_max(ordered_float::value(maxima[i]));
    }

private:
    /// For each row or each group.
    struct weighed {
        float *live = nullptr, *weights = nullptr;
    };

    bool is_fused() const { return gpu::is_fused(kernels_, batch_); }
    input_names inputs() const { return batch_.formula.inputs; }
    const weighed& weighed_at(grain rows) const { return rows == grain::row ? of_rows_ : of_groups_; }
    std::size_t columns_of(bool per_element) const { return per_element ? batch_.width : 1; }

    strided array_of(std::size_t input, bool gradient) const {
        return strided_of(batch_.find(inputs()[input], gradient), input);
    }

    /// Memory that lasts for the call.
    template <class T>
    T* make(std::size_t count) {
        return static_cast<T*>(
            held_.emplace_back(on_.allocate(std::max<std::size_t>(count, 1) * sizeof(T))).get());
    }

    template <class T>
    std::span<T> make_zeros(std::size_t count) {
        const std::span<T> zeros(count != 0 ? make<T>(count) : nullptr, count);
        on_.clear(zeros.data(), zeros.size_bytes());
        return zeros;
    }

    weight_rules rules_of_call() const {
        const call& c = batch_.described;
        return {.weights = strided_of(batch_.weight),
                .mask = strided_of(batch_.mask),
                .class_weights = strided_of(rows_.size() != 0 ? batch_.class_weight : nullptr),
                .ignored_label = c.ignore_label.value_or(0),
                .classes = batch_.classes,
                .ignores = c.ignore_label.has_value(),
                .takes_any_weight = c.signed_weights,
                .reads_weightless = batch_.formula.whole.couples_examples()};
    }

    /// Those of a sweep, which takes the `weights` that weighing has left and checked.
    weight_rules rules_after_weighing(grain rows, const float* weights) const {
        weight_rules rules{};
        if (weights != nullptr) rules.weights = rows_from(grain_range(rows_, rows).first, weights, 1);
        rules.classes = batch_.classes;
        rules.takes_any_weight = true;
        rules.are_groups = rows == grain::group;
        return rules;
    }

    weighing job_for(grain rows, weighing::total adds, bool continues) const {
        const grain_range range(rows_, rows);
        return {static_cast<unsigned>(range.first),
                static_cast<unsigned>(range.end()),
                adds,
                {&on_.results->count, continues},
                weighed_at(rows).live,
                weighed_at(rows).weights};
    }

    void index_rows() {
        bounds_ = {strided_of(batch_.offsets), static_cast<unsigned>(batch_.rows_per_entry()),
                   static_cast<unsigned>(rows_.size()), static_cast<unsigned>(rows_.groups())};
        if (batch_.offsets == nullptr) return;
        group_of_row_ = make<unsigned>(rows_.size());
        on_.run(index_groups{bounds_, group_of_row_, &on_.results->count},
                std::max(rows_.size(), rows_.groups() + 1));
    }

    /// A buffer with a row for each of its `own` grain, as a sweep over `rows` reads it.
    strided seen_from(grain rows, grain own, const float* buffer, std::size_t columns) const {
        strided seen = rows_from(grain_range(rows_, own).first, buffer, columns);
        if (own == grain::batch) seen.stride = 0;
        if (own != grain::group || rows != grain::row) return seen;
        seen.entry_of_row = group_of_row_;
        seen.repeat = std::max(bounds_.length, 1U);
        return seen;
    }

    /// What the kernel of a sweep takes for its rows' weights. Where examples depend on each other, one of
    /// weight 0 is still live.
    const float* kernel_weights(grain rows) const {
        return batch_.formula.whole.couples_examples() ? weighed_at(rows).live : weighed_at(rows).weights;
    }

    void upload(const void* numbers, dtype type, std::size_t count, float* to) const {
        for (std::size_t first = 0; first < count; first += upload_numbers::most) {
            upload_numbers some{{}, type, to + first};
            const std::size_t size = size_of(type), here = std::min(count - first, upload_numbers::most);
            for (std::size_t i = 0; i < here; ++i)
                std::memcpy(&some.bits[i], static_cast<const std::byte*>(numbers) + (first + i) * size, size);
            on_.run(some, here);
        }
    }

    /// Gives each temporary its memory, and fills those that no sweep computes. The statistics begin with
    /// some that are `known`.
    void load_temporaries(std::span<const double> known) {
        if (all_statistics() != 0) statistics_ = make<float>(all_statistics());
        upload(known.data(), dtype::f64, known.size(), statistics_);
        for (int t = 0; t < plan_.temporary_count; ++t) {
            const temporary& each = plan_.temporaries[t];
            const grain_range range(rows_, each.rows);
            const std::size_t count = range.count * columns_of(each.per_element);
            temporaries_[t] = each.from == origin::statistic    ? statistics_ + each.place.at(batch_.width)
                              : each.from == origin::weight     ? weighed_at(each.rows).weights
                              : each.from == origin::group_size ? sizes_
                                                                : make<float>(count);
            if (each.from != origin::input) continue;
            const array_argument* const a =
                batch_.find(inputs()[static_cast<std::size_t>(each.input)], false);
            a->stays_on_host
                ? upload(a->rows.data, a->type, count, temporaries_[t])
                : on_.run(convert_numbers{strided_of(a), static_cast<unsigned>(range.first), temporaries_[t]},
                          count);
        }
    }

    /// Unless it `collects`, the statistics of the phase are known already, or not needed.
    void run_phase(int phase, bool collects) {
        sums_ = make_zeros<binned_accumulator>(collects ? statistics_in(2 * phase) : 0);
        maxima_ = make_zeros<word>(collects ? statistics_in(2 * phase + 1) : 0);
        collects_ = collects;
        for (const device_sweep& next : kernels_.sweeps) {
            const sweep& s = next.ports;
            const auto has_effect = [&](const sweep_port& p) { return is_written(p.target.use); };
            if (s.phase == phase && (s.has_value || std::any_of(s.ports, s.ports + s.port_count, has_effect)))
                run_sweep(next);
        }
    }

    bool is_written(port_use use) const {
        return use != port_use::unused &&
               (collects_ || (use != port_use::batch_sum && use != port_use::batch_max));
    }

    bool takes_terms(port_use use) const { return use >= port_use::group_sum && is_written(use); }

    /// Whether a port's terms are reduced after each chunk. A group's must all be there at once.
    bool is_chunked(const sweep_port& p) const {
        return p.per_element && takes_terms(p.target.use) && p.target.use >= port_use::batch_sum;
    }

    const array_argument* product_at(port_link link, bool gradient) const {
        if (link.use != port_use::array) return nullptr;
        const array_argument* const a = batch_.find(inputs()[static_cast<std::size_t>(link.index)], gradient);
        return a != nullptr && a->is_product() ? a : nullptr;
    }

    /// A chunk is a tile of the heads, and its terms stay in the cache.
    std::size_t chunk_rows(std::span<const sweep_port> ports, std::size_t rows) const {
        std::size_t row_bytes = 0;
        for (const sweep_port& p : ports) {
            if (is_chunked(p)) row_bytes += batch_.width * sizeof(float);
            if (product_at(p.source, false) || product_at(p.target, true))
                return std::clamp<std::size_t>(rows, 1, on_.heads->tile_rows());
        }
        return std::max<std::size_t>(row_bytes != 0 ? std::min(rows, cached_bytes / row_bytes) : rows, 1);
    }

    strided connect(port_link link, bool is_target, grain rows) const {
        const auto index = static_cast<std::size_t>(link.index);
        if (link.use == port_use::array) return array_of(index, is_target);
        if (link.use != port_use::temporary) return {};
        const temporary& t = plan_.temporaries[index];
        strided seen = seen_from(rows, t.rows, temporaries_[index], columns_of(t.per_element));
        seen.input = static_cast<std::uint8_t>(t.input);
        return seen;
    }

    void run_sweep(const device_sweep& next) {
        const sweep& s = next.ports;
        const std::span ports(s.ports, static_cast<std::size_t>(s.port_count));
        const grain_range range(rows_, s.rows);
        const std::size_t chunk = chunk_rows(ports, range.count), lasting = held_.size();
        const float* const weights = s.rows == grain::batch || is_fused() ? nullptr : kernel_weights(s.rows);

        work_.rules = is_fused() ? rules_of_call() : rules_after_weighing(s.rows, weights);
        work_.losses = strided_of(batch_.out);
        work_.width = columns_of(s.has_columns);
        for (int k = 0; k < s.scalar_count; ++k) work_.scalars[k] = temporaries_[s.scalars[k]];

        float* terms[max_inputs]{};
        for (std::size_t i = 0; i < ports.size(); ++i) {
            const sweep_port& p = ports[i];
            work_.values[i] = connect(p.source, false, s.rows);
            work_.gradients[i] = connect(p.target, true, s.rows);
            if (takes_terms(p.target.use))
                terms[i] = make<float>((is_chunked(p) ? chunk : range.count) * columns_of(p.per_element));
        }

        work_.end = range.first;
        do {
            work_.begin = work_.end;
            work_.end = std::min(work_.begin + chunk, range.end());
            const float* const own_weights =
                weights != nullptr ? weights + (work_.begin - range.first) : nullptr;
            for (std::size_t i = 0; i < ports.size(); ++i) {
                const std::size_t first = is_chunked(ports[i]) ? work_.begin : range.first;
                if (terms[i] != nullptr)
                    work_.gradients[i] = rows_from(first, terms[i], columns_of(ports[i].per_element));
                open_tile(i, ports[i], own_weights);
            }
            next.launch(work_, on_);
            work_.result.continues = true;
            for (std::size_t i = 0; i < ports.size(); ++i) {
                if (const array_argument* const a = product_at(ports[i].target, true)) on_.heads->close(*a);
                if (is_chunked(ports[i])) reduce(s, ports[i], terms[i], own_weights, work_.end - work_.begin);
            }
        } while (work_.end != range.end());

        for (std::size_t i = 0; i < ports.size(); ++i) {
            if (terms[i] != nullptr && !is_chunked(ports[i]))
                reduce(s, ports[i], terms[i], weights, range.count);
        }
        held_.resize(lasting);
    }

    /// Points a port at the chunk's rows of its product, if it has one.
    void open_tile(std::size_t port, const sweep_port& p, const float* weights) {
        const array_argument *const read = product_at(p.source, false), *const written =
                                                                            product_at(p.target, true);
        if (read == nullptr && written == nullptr) return;
        const array_argument& a = read != nullptr ? *read : *written;
        const void* const tile =
            on_.heads->open(a, work_.begin, work_.end - work_.begin, read != nullptr, weights);
        strided rows = rows_from(work_.begin, tile, batch_.width, a.type);
        rows.input = work_.values[port].input;
        if (read != nullptr) work_.values[port] = rows;
        if (written != nullptr) work_.gradients[port] = rows;
    }

    void reduce(const sweep& s, const sweep_port& p, const float* terms, const float* weights,
                std::size_t rows) {
        const std::size_t width = columns_of(p.per_element);
        const term_rows from{terms, weights, static_cast<unsigned>(rows), static_cast<unsigned>(width)};
        const auto [use, index] = p.target;
        if (use == port_use::group_sum || use == port_use::group_max) {
            reduce_each_group(from, use == port_use::group_max, temporaries_[index]);
        } else if (use == port_use::batch_max) {
            on_.run(maximise_columns{from, maxima_.data() + place_in(2 * s.phase + 1, index)},
                    ceil_div<std::size_t>(rows, piece_rows) * width);
        } else if (rows != 0) {
            binned_accumulator* const sums =
                use == port_use::batch_sum
                    ? sums_.data() + place_in(2 * s.phase, index)
                    : input_sums_.data() + input_sums_before(static_cast<std::size_t>(index), kernels_.ports);
            // A thread takes at least as many terms as it has bins to clear and to add up.
            const unsigned panels = ceil_div(from.width, panel_columns);
            const std::size_t by_block = std::size_t{warp_size} * std::max(panel_columns / from.width, 1U);
            const unsigned height = at_most(ceil_div(rows, by_block), ceil_div(1024U, panels));
            on_.launch({panels, height}, panel_columns, add_columns<binned_accumulator>, from, sums);
        }
    }

    void reduce_each_group(const term_rows& from, bool is_maximum, float* results) {
        if (rows_.groups() == 0) return;
        reduce_groups task{bounds_, from, is_maximum};
        std::size_t pieces = from.rows;
        for (std::size_t longest = batch_.offsets != nullptr ? from.rows : bounds_.length;
             longest > piece_rows; longest = ceil_div<std::size_t>(longest, piece_rows)) {
            pieces = pieces / piece_rows + rows_.groups();
            task.pieces = make<double>(pieces * from.width);
            on_.run(task, pieces * from.width);
            task.from = std::exchange(task.pieces, nullptr);
            ++task.level;
        }
        task.results = results;
        on_.run(task, rows_.groups() * from.width);
    }

    /// A collective.
    void join(std::span<word> words, combine how) const {
        if (replica_.count() > 1 && !words.empty()) on_.all_reduce(replica_, words, how, words.data());
    }

    void join_statistics(int phase) const {
        join(words_of(sums_), combine::sum);
        join(maxima_, combine::maximum);
        on_.run(round_totals{sums_.data(), sums_.size(), maxima_.data(),
                             rows_from(0, statistics_ + statistics_before(2 * phase), 1)},
                sums_.size() + maxima_.size());
    }

    /// A call that shards has one buffer for all its replicas, so that gets the whole gradient.
    void write_input_sums() const {
        const bool shards = batch_.described.where.strategy != nullptr;
        if (shards) join(words_of(input_sums_), combine::sum);
        if (input_sums_.empty() || (shards && replica_.local_index() != 0)) return;
        for (std::size_t i = 0; i < inputs().size(); ++i) {
            const std::size_t first = input_sums_before(i, kernels_.ports);
            const std::size_t count = input_sums_before(i + 1, kernels_.ports) - first;
            if (const strided to = array_of(i, true); to.data != nullptr)
                on_.run(round_totals{input_sums_.data() + first, count, nullptr, to}, count);
        }
    }

    const device_kernels& kernels_;
    const plan& plan_;
    const checked_call& batch_;
    const communicator& replica_;
    row_range rows_;
    const device_stream& on_;
    kernel_call work_;
    std::vector<device_memory> held_;

    weighed of_rows_, of_groups_;
    group_bounds bounds_{};
    unsigned* group_of_row_ = nullptr;  // for packed rows
    float* sizes_ = nullptr;

    float* temporaries_[max_temporaries];
    float* statistics_ = nullptr;
    std::span<binned_accumulator> sums_, input_sums_;  // the first are of the current phase
    std::span<word> maxima_;
    bool collects_ = false;
};

}  // namespace xloss::detail::gpu
