#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <type_traits>

#include <xloss/array/array.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/loss/bind.hpp>
#include <xloss/loss/place.hpp>
#include <xloss/support/float_environment.hpp>

// A call on arrays in host memory: each replica counts its rows, they agree on the divisor, and each runs
// the kernel.

namespace xloss::detail::XLOSS_ISA {

/// How a call's rows become a loss.
struct accounting {
    divisor by;
    std::optional<normaliser> known;     ///< the divisor, unless the replicas must count it
    std::optional<std::size_t> planned;  ///< the first-axis entries of the whole step
    double grad_scale;
    bool rows_count_once;  ///< whether no mask or weight bears on the divisor

    /// The normaliser of a call whose replicas have counted `all`.
    normaliser counted(const row_count& all) const {
        if (planned && all.entries < *planned) {
            fail<std::logic_error>(
                "this call covers ", all.entries, " of the ", *planned,
                " entries of its step, whose masks, weights or lengths bear on the divisor. Write "
                "step = loss.count(replica, ...) over all the micro-batches");
        }
        return normaliser::of(all);
    }
};

template <class Reduction, class Place, class Rules, class... Staged>
accounting account(const Place& where, const Rules& rules, const Staged&... args) {
    accounting terms{Reduction::divides_by, std::nullopt, optional_value<key::planned, std::size_t>(args...),
                     optional_value<key::grad_scale, double>(args...).value_or(1),
                     !rules.masks() && (Reduction::divides_by != divisor::weight || !rules.weights())};
    if constexpr (is_step<Place>) {
        terms.known = where.normaliser();
    } else if constexpr (Reduction::divides_by == divisor::one) {
        terms.known = normaliser{};
    } else if constexpr (given<key::global_batch, Staged...>) {
        terms.known = normaliser{static_cast<double>(value_of<key::global_batch>(args...))};
    } else if (terms.rows_count_once) {
        // The number of rows settles it. A plan knows that if each entry is one row: sequences may be longer
        // in another call. A strategy knows it if it holds the whole step.
        const shape& leading = rules.batch.leading;
        std::optional<std::size_t> entries = leading.rank() == 1 ? terms.planned : std::nullopt;
        if constexpr (strategy_policy<Place> && !replica_of_any<Place>) {
            if (where.hosts() == 1 && terms.planned.value_or(leading[0]) == leading[0]) entries = leading[0];
        }
        if (entries) {
            const std::size_t rows = *entries * rules.batch.rows_per_entry();
            terms.known = normaliser{static_cast<double>(rows), 0, rows};
        }
    }
    return terms;
}

/// One replica's share of the entries `mine` along the first axis.
template <class Job, class Counter, class Replica>
share share_of(const Job& work, const Counter& counter, const accounting& terms, const Replica& replica,
               const split& mine) {
    const std::size_t step = counter.batch.rows_per_entry();
    const row_range rows{mine.begin() * step, mine.end() * step};
    row_count local = counter.count(terms.by, rows);
    local.entries = mine.size();

    const normaliser found = terms.known ? *terms.known : terms.counted(replica.sum(local));
    share result(found);
    partial_loss& part = result.part();
    part.rows = local.rows;
    part.counted = terms.rows_count_once ? static_cast<double>(local.rows) : local.counted.value();
    work.run(rows, found.divisor, terms.grad_scale * replica.gradient_factor(), part.sum);
    return result;
}

/// The share of `where`. That of a strategy holds all its replicas' rows.
template <class Job, class Counter, class Place>
share run_on(Place& where, const Job& work, const Counter& counter, const accounting& terms) {
    auto& base = ground(where);
    const std::size_t entries = counter.batch.leading[0];
    if constexpr (is_once<std::remove_const_t<Place>>) {
        return share_of(work, counter, terms, base, split(entries, base.index(), base.count()));
    } else if constexpr (one_of<ground_of<Place>, alone> || replica_of_any<ground_of<Place>>) {
        return share_of(work, counter, terms, base, split(entries, 0, 1));
    } else {
        share result;
        base.run([&](auto& replica) {
            const share mine = share_of(work, counter, terms, replica, replica.shard(entries));
            const partial_loss all = replica.sum(mine.part());
            if (replica.index() == replica.first_replica()) result = mine.holding(all);
        });
        return result;
    }
}

template <class Reduction, class F, class Place, class... Inputs, class... Staged>
[[gnu::noinline]] auto call_on_host(const F& formula, Place& where, mp::mp_list<Inputs...> inputs,
                                    Staged... args) {
    using types = call_types<F, Staged...>;
    using T = typename types::real;
    using place_type = std::remove_const_t<Place>;
    constexpr bool narrows =
        one_of<T, float> &&
        ((Inputs::per_element && one_of<typename types::template element<key::add_grad<Inputs>>, double>) ||
         ...);
    static_assert(
        !narrows,
        "this call computes in float, so add_grad would round what its double buffer holds. Give it a "
        "float buffer, or inputs in double");
    const default_environment environment;
    simd::require_strict_math();
    geometry batch = check_arguments<types>(args...);
    if constexpr (replica_of_any<ground_of<Place>> && !is_once<place_type>)
        batch.replica = ground(where).index();

    auto work = bind_job<types>(batch, formula.numbers.data(), inputs, args...);
    const auto run = [&] {
        const accounting terms = account<Reduction>(where, work.rules, args...);
        // Weights are added up in double whatever the kernel's type, which `count` cannot know.
        share result = [&] {
            if constexpr (Reduction::divides_by == divisor::weight) {
                const labels_among<decltype(inputs)> labels{};
                return run_on(where, work, bind_weighing<double, T>(batch, labels, args...), terms);
            } else {
                return run_on(where, work, work.rules, terms);
            }
        }();
        const auto commit = []<class Key, class Value>(argument<Key, Value>& arg) {
            if constexpr (output_key<Key>) arg.value.commit();
        };
        (commit(args), ...);
        return result;
    };

    if constexpr (given<key::out, Staged...>) {
        work.out = {value_of<key::out>(args...).as_matrix(0), std::false_type{}};
        static_cast<void>(run());
    } else if constexpr (one_of<Reduction, reduction::NONE>) {
        tensor<T> values = make_tensor<T>(batch.leading);
        work.out = {matrix<T>{values.data(), 1}, std::false_type{}};
        static_cast<void>(run());
        return values;
    } else if constexpr (gives_share<place_type>) {
        return run();
    } else {
        const share whole = run();
        const double value = whole.part().value();
        if constexpr (given<key::running, Staged...>) value_of<key::running>(args...)->add(whole.part());
        return value;
    }
}

}  // namespace xloss::detail::XLOSS_ISA
