#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/context.hpp>
#include <xloss/estimator/run/term_state.hpp>
#include <xloss/estimator/term.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Whether a loss or a metric is a term with a batch reduction.
template <class Measure>
concept has_statistics = is_term<Measure> && needs_statistics<typename Measure::formula_type>;

/// The executor of a call whose step holds the statistics of all replicas. `on_one_device` would not do,
/// since it refuses a batch reduction on a replica's thread.
struct lone_replica final : communicator {
    using strategy_type = strategy::one_device;
};

/// A term on one micro-batch. The estimator adds what the replicas count and compute, so each call is one of
/// a single device.
template <class Term, any_bundle Batch, any_bundle Outputs>
class term_call {
    using wires = wiring<Term, Batch, Outputs>;
    using reduction_type = typename Term::reduction_type;
    using loss_type = basic_loss<typename Term::formula_type, reduction_type, strategy::one_device>;

public:
    /// The call masks the padding, and all entries after the first `most`.
    term_call(const Term& loss, const context& given, const variable_list& variables, const Batch& batch,
              std::size_t most = SIZE_MAX)
        : term_(loss),
          variables_(variables),
          batch_(batch),
          step_(given.step),
          entries_(given.part.size()),
          unpadded_(std::min(most, entries_ - given.part.padding())) {}

    /// Adds the micro-batch's part of the divisor. If the batch has no array for it, each entry is one row.
    void count(row_count& total) const {
        [&]<class... Keys>(mp::mp_list<Keys...> keys) {
            if constexpr (((array_key<Keys> && key_name<Keys>.varies_by() != grain::batch) || ...)) {
                count_from(keys, nullptr, total, nullptr);
            } else {
                total.rows += entries_;
                total.examples += unpadded_;
            }
        }(typename wires::counted_keys{});
    }

    /// For a term with a batch reduction, in place of `count`: one pass of `gather_statistics`.
    void gather(const Outputs& outputs, term_state& state) const {
        if (state.gathers) count_from(typename wires::keys{}, &outputs, state.count, &state.statistics);
    }

    /// The micro-batch's part of the loss.
    partial_loss value(const term_state& state, const Outputs& outputs) const { return call(state, outputs); }

    /// Adds that to `state`. It also adds to the `gradients` of the outputs, but overwrites those that are
    /// named in `Fresh`.
    template <class Fresh = mp::mp_list<>>
    void differentiate(term_state& state, const Outputs& outputs, any_bundle auto& gradients,
                       Fresh /*names*/ = {}) const {
        const partial_loss part = [&]<class... Keys, class... Learned>(mp::mp_list<Keys...>,
                                                                       mp::mp_list<Learned...>) {
            state.of_variables = {{&variable_for<Learned>(), 0}...};
            return call(
                state, outputs, (gradient_for<Keys, Fresh>{} = gradients[keyword<name_for<Keys>>{}])...,
                (keyword<key::grad<Learned>>{} =
                     state.of_variables[mp::mp_find<mp::mp_list<Learned...>, Learned>::value].second)...);
        }(typename wires::output_keys{}, typename wires::learned_keys{});
        state.loss += part;
        if constexpr (wires::reads_only_outputs && !has_statistics<Term>) {
            if (!state.divisor.rows || part.rows <= entries_ || part.rows <= counted_rows()) return;
            fail("the outputs have ", part.rows, " rows for ", entries_,
                 " examples, and nothing in the batch says so. Give it a mask with a number for each row");
        }
    }

private:
    static constexpr keyword<key::padding_begins> padding_begins{};

    template <class Key>
    using name_for = typename wires::template name_for<Key>;

    template <class Key, class Fresh>
    using gradient_for =
        keyword<mp::mp_if<mp::mp_contains<Fresh, name_for<Key>>, key::grad<Key>, key::add_grad<Key>>>;

    std::size_t counted_rows() const {
        row_count counted;
        count(counted);
        return counted.rows;
    }

    template <class... Keys>
    void count_from(mp::mp_list<Keys...> /*keys*/, const Outputs* outputs, row_count& total,
                    statistics_counter* statistics) const {
        const loss_type loss(term_.row_formula);
        const micro_batch_counter<reduction_type, std::remove_cvref_t<decltype(loss.front_end())>> add{
            loss.front_end(), total, statistics};
        add(padding_begins = unpadded_, (keyword<Keys>{} = found<Keys>(outputs))...);
    }

    template <class Key>
    const variable& variable_for() const {
        const variable& v = variables_.at(term_.options[keyword<Key>{}].name);
        if (v.count() == 1 && (v.type == dtype_of<float> || v.type == dtype_of<double>)) return v;
        fail("the scalar ", Key::text, " is bound to the variable \"", v.name, "\", which is ",
             describe(v.header()), " and not one float or double");
    }

    /// An argument's value. Throws if it is an array of examples, and has another number of them than the
    /// part.
    template <class Key>
    decltype(auto) found(const Outputs* outputs) const {
        const auto& given = wires::template find<Key>(term_, batch_, outputs);
        if constexpr (wires::template is_learned<Key>::value) {
            const variable& v = variable_for<Key>();
            return with_reals(v, v.data, [](const auto* number) -> double { return *number; });
        } else if constexpr (scalar_key<Key> && changing_scalar<std::remove_cvref_t<decltype(given)>>) {
            return xloss::schedule(given).value_at(step_);
        } else {
            if constexpr (array<decltype(given)> && !one_of<Key, key::class_weight> &&
                          key_name<Key>.varies_by() != grain::batch) {
                check_entries(wires::template is_output<Key>::value ? "forward" : "the input function",
                              name_for<Key>::text, shape_of(given), entries_);
            }
            return given;
        }
    }

    partial_loss call(const term_state& state, const Outputs& outputs, auto... gradients) const {
        const loss_type loss(term_.row_formula);
        const auto run = [&](const auto&... arguments) -> share {
            constexpr divisor by = reduction_type::divides_by;
            if constexpr (has_statistics<Term>) {
                const lone_replica alone;
                const counted_step<by, const lone_replica> where(alone, state.divisor,
                                                                 state.statistics.known);
                return loss.front_end().template run<reduction_type>(where, arguments...);
            } else {
                return loss(counted_step<by, const no_replica>(on_one_device, state.divisor), arguments...);
            }
        };
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            return run(padding_begins = unpadded_, (keyword<Keys>{} = found<Keys>(&outputs))..., gradients...)
                .part();
        }(typename wires::keys{});
    }

    const Term& term_;
    const variable_list& variables_;
    const Batch& batch_;
    std::uint64_t step_;
    std::size_t entries_, unpadded_;
};

}  // namespace xloss::detail::XLOSS_ISA
