#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/context.hpp>
#include <xloss/estimator/term.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A term on one micro-batch. The estimator adds what the replicas count and compute, so each call is one of
/// a single device.
template <class Term, any_bundle Batch, any_bundle Outputs>
class term_call {
    using wires = wiring<Term, Batch, Outputs>;
    using reduction_type = typename Term::reduction_type;
    using loss_type = basic_loss<typename Term::formula_type, reduction_type, strategy::one_device>;

public:
    /// The call masks the padding, and all entries after the first `most`.
    term_call(const Term& loss, const batch_part& part, const Batch& batch, std::size_t most = SIZE_MAX)
        : term_(loss),
          batch_(batch),
          entries_(part.size()),
          unpadded_(std::min(most, entries_ - part.padding())) {}

    /// Adds the micro-batch's part of the divisor. If the batch has no array for it, each entry is one row.
    void count(row_count& total) const {
        [&]<class... Keys>(mp::mp_list<Keys...>) {
            if constexpr (((array_key<Keys> && key_name<Keys>.varies_by() != grain::batch) || ...)) {
                const loss_type loss(term_.row_formula);
                const micro_batch_counter<reduction_type, std::remove_cvref_t<decltype(loss.front_end())>>
                    add{loss.front_end(), total};
                add(padding_begins = unpadded_, (keyword<Keys>{} = found<Keys>(nullptr))...);
            } else {
                total.rows += entries_;
                total.examples += unpadded_;
            }
        }(typename wires::counted_keys{});
    }

    /// The micro-batch's part of the loss, undivided.
    partial_loss value(const Outputs& outputs) const { return call(normaliser{}, outputs); }

    /// The same for the loss of a step. It adds to the `gradients` of the outputs, but overwrites those that
    /// are named in `Fresh`.
    template <class Fresh = mp::mp_list<>>
    partial_loss differentiate(const normaliser& step, const Outputs& outputs, any_bundle auto& gradients,
                               Fresh /*names*/ = {}) const {
        const partial_loss part = [&]<class... Keys>(mp::mp_list<Keys...>) {
            return call(step, outputs,
                        (gradient_for<Keys, Fresh>{} = gradients[keyword<name_for<Keys>>{}])...);
        }(typename wires::output_keys{});
        if (wires::reads_only_outputs && step.rows && part.rows > entries_ && part.rows > counted_rows()) {
            fail("the outputs have ", part.rows, " rows for ", entries_,
                 " examples, and nothing in the batch says so. Give it a mask with a number for each row");
        }
        return part;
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

    /// An argument's value. Throws if it is an array of examples, and has another number of them than the
    /// part.
    template <class Key>
    const auto& found(const Outputs* outputs) const {
        const auto& given = wires::template find<Key>(term_, batch_, outputs);
        if constexpr (array<decltype(given)> && !one_of<Key, key::class_weight> &&
                      key_name<Key>.varies_by() != grain::batch) {
            check_entries(wires::template is_output<Key>::value ? "forward" : "the input function",
                          name_for<Key>::text, shape_of(given), entries_);
        }
        return given;
    }

    partial_loss call(const normaliser& step, const Outputs& outputs, auto... gradients) const {
        const loss_type loss(term_.row_formula);
        const counted_step<reduction_type::divides_by, const no_replica> where(on_one_device, step);
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            const share mine = loss(where, padding_begins = unpadded_,
                                    (keyword<Keys>{} = found<Keys>(&outputs))..., gradients...);
            return mine.part();
        }(typename wires::keys{});
    }

    const Term& term_;
    const Batch& batch_;
    std::size_t entries_, unpadded_;
};

}  // namespace xloss::detail::XLOSS_ISA
