#pragma once

#include <cstddef>
#include <limits>
#include <type_traits>

#include <xloss/loss/bind.hpp>
#include <xloss/loss/place.hpp>
#include <xloss/support/float_environment.hpp>

// `loss.count`: the divisor of a step that takes several calls.

namespace xloss::detail::XLOSS_ISA {

/// Counts micro-batches, one a call. It takes what decides the divisor: the labels, `mask`, `weight`,
/// `class_weight` and `ignore_label`. Any other input of the formula only tells the shape of the rows.
template <class F, class Reduction>
class micro_batch_counter {
public:
    explicit micro_batch_counter(row_count& total) : total_(&total) {}

    template <class... Args>
    void operator()(Args&&... args) const {
        using labels = labels_among<inputs_of<F>>;
        using keys = mp::mp_unique<mp::mp_list<key_of<Args>...>>;
        using inputs = mp::mp_set_union<labels, mp::mp_set_intersection<inputs_of<F>, keys>>;
        constexpr bool fits = !(only_for_calls<key_of<Args>> || ...) &&
                              (!mp::mp_empty<inputs>::value || given<key::mask, Args...> ||
                               given<key::weight, Args...> || given<unnamed, Args...>);
        static_assert(
            fits,
            "count takes a micro-batch's labels, masks and weights, or an input to tell its shape, as in "
            "loss.count(replica, label = y, mask = m). Gradients and divisors belong to the calls");
        if constexpr (fits) {
            if constexpr (arguments_are_right<Reduction, inputs, std::remove_cvref_t<Args>...>()) {
                add(labels{}, stage(args)...);
            }
        }
    }

private:
    template <class Key>
    static constexpr bool only_for_calls =
        output_key<Key> || one_of<Key, key::global_batch, key::planned, key::running>;

    struct types {
        using program = compiled<F, mp::mp_list<>>;
        static constexpr std::size_t max_width = std::numeric_limits<std::size_t>::max();
    };

    template <class Labels, class... Staged>
    [[gnu::noinline]] void add(Labels labels, Staged... args) const {
        const default_environment environment;
        const geometry batch = check_arguments<types>(args...);
        *total_ += bind_weighing<double, double>(batch, labels, args...)
                       .count(Reduction::divides_by, {0, batch.rows});
    }

    row_count* total_;
};

/// The sum of what the replicas at `where` have counted.
template <class Place>
row_count sum_counts(Place& where, const row_count& local) {
    if constexpr (one_of<ground_of<Place>, alone> || replica_of_any<Place>) {
        return where.sum(local);
    } else {
        row_count total;
        where.run([&](auto& replica) {
            const bool first = replica.index() == replica.first_replica();
            const row_count all = replica.sum(first ? local : row_count{});
            if (first) total = all;
        });
        return total;
    }
}

/// The step of all that the replicas at `where` have counted. A loss that does not divide needs no count.
template <class Reduction, class Place>
counted_step<Reduction::divides_by, Place> agree_on_step(Place& where, const row_count& local) {
    if constexpr (Reduction::divides_by == divisor::one) {
        return {where, normaliser{}};
    } else {
        return {where, normaliser::of(sum_counts(where, local))};
    }
}

}  // namespace xloss::detail::XLOSS_ISA
