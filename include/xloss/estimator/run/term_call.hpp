#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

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
    using formula_type = typename Term::formula_type;

public:
    /// It masks the padding, and all entries after the first `most`.
    term_call(const Term& loss, const batch_part& part, const Batch& batch, std::size_t most = SIZE_MAX)
        : term_(loss), batch_(batch), entries_(part.size()), mask_shape_{part.size()} {
        if constexpr (wires::has_mask) {
            copy_mask(found<key::mask>(nullptr));
        } else {
            mask_.assign(entries_, 1);
        }
        const std::size_t masked = entries_ - std::min(most, entries_ - part.padding());
        std::fill(mask_.end() - static_cast<std::ptrdiff_t>(mask_.size() / entries_ * masked), mask_.end(),
                  0);
    }

    /// Adds its part of the divisor.
    void count(row_count& total) const {
        [&]<class... Keys>(mp::mp_list<Keys...>) {
            const micro_batch_counter<formula_type, reduction_type> add(total);
            add(mask = rows_that_count(), (keyword<Keys>{} = found<Keys>(nullptr))...);
        }(typename wires::counted_keys{});
    }

    /// Its part of the loss, undivided.
    partial_loss value(const Outputs& outputs) const { return call(normaliser{}, outputs); }

    /// Its part of the loss of a step. It adds to the `gradients` of the outputs.
    partial_loss differentiate(const normaliser& step, const Outputs& outputs,
                               any_bundle auto& gradients) const {
        const partial_loss part = [&]<class... Keys>(mp::mp_list<Keys...>) {
            return call(
                step, outputs,
                (add_grad(node<Keys>{}) = gradients[keyword<typename wires::template name_for<Keys>>{}])...);
        }(typename wires::output_keys{});
        if (wires::reads_only_outputs && step.rows && part.rows > counted_rows()) {
            fail("the outputs have ", part.rows, " rows for ", entries_,
                 " examples, and nothing in the batch says so. Give it a mask with a number for each row");
        }
        return part;
    }

private:
    view<const std::uint8_t> rows_that_count() const { return {mask_.data(), mask_shape_}; }

    std::size_t counted_rows() const {
        row_count counted;
        count(counted);
        return counted.rows;
    }

    template <class A>
    void copy_mask(const A& given) {
        constexpr bool fits = misuse_of_value<key::mask, const A&>() == misuse::fine;
        if constexpr (fits) {
            auto staged_mask = stage_input(given);
            mask_shape_ = staged_mask.shape();
            const auto elements = staged_mask.as_matrix(0);
            mask_.resize(mask_shape_.count());
            for (std::size_t i = 0; i < mask_.size(); ++i) mask_[i] = *elements.row(i) != 0;
        } else {
            report<key::mask, misuse_of_value<key::mask, const A&>()>();
        }
    }

    /// An argument. An array of examples must have this micro-batch's.
    template <class Key>
    const auto& found(const Outputs* outputs) const {
        const auto& given = wires::template find<Key>(term_, batch_, outputs);
        if constexpr (array<decltype(given)> && !one_of<Key, key::class_weight>) {
            check_entries(wires::template is_output<Key>::value ? "forward" : "the input function",
                          wires::template name_for<Key>::text, shape_of(given), entries_);
        }
        return given;
    }

    partial_loss call(const normaliser& step, const Outputs& outputs, auto... gradients) const {
        const basic_loss<formula_type, reduction_type, strategy::one_device> loss(term_.row_formula);
        const counted_step<reduction_type::divides_by, const alone> place(here, step);
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            const share mine = loss(place, mask = rows_that_count(),
                                    (keyword<Keys>{} = found<Keys>(&outputs))..., gradients...);
            return mine.part();
        }(typename wires::keys{});
    }

    const Term& term_;
    const Batch& batch_;
    std::size_t entries_;
    shape mask_shape_;
    std::vector<std::uint8_t> mask_;  // the batch's, less the padding
};

}  // namespace xloss::detail::XLOSS_ISA
