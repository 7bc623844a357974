#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

#include <xloss/call/checked_call.hpp>
#include <xloss/program/plan.hpp>
#include <xloss/strategy/replica.hpp>

// What every back end needs to run the phases of a formula that spans rows.

namespace xloss::detail::XLOSS_ISA {

/// Some of a batch's rows or groups, or the one row that the batch has as a whole.
struct grain_range {
    std::size_t first = 0, count = 1;

    grain_range(const row_range& range, grain rows) {
        if (rows == grain::row) first = range.begin, count = range.size();
        if (rows == grain::group) first = range.first_group, count = range.groups();
    }

    std::size_t end() const { return first + count; }
};

/// A plan as it applies to one call.
class call_phases {
public:
    /// `numbers` are those that the formula holds.
    call_phases(const plan& shared, const checked_call& batch, const double* numbers)
        : plan_(shared), batch_(batch), numbers_(numbers) {}

    /// Where a part of the statistics begins: the sums of phase p are part 2p, and its maxima part 2p + 1.
    std::size_t statistics_before(int part) const {
        return plan_.statistics[std::min(part, 2 * plan_.phases)].at(batch_.width);
    }
    std::size_t statistics_in(int part) const {
        return statistics_before(part + 1) - statistics_before(part);
    }
    std::size_t all_statistics() const { return statistics_before(2 * plan_.phases); }

    /// The place of a statistic in its part.
    std::size_t place_in(int part, int t) const {
        return plan_.temporaries[t].place.at(batch_.width) - statistics_before(part);
    }

    /// How many sums the gradients of the scalars and columns before input `end` take.
    std::size_t input_sums_before(std::size_t end, const port_type* ports) const {
        affine_size size;
        for (std::size_t i = 0; i < end; ++i) {
            const parameter_name& input = batch_.formula.inputs[i];
            if (input.varies_by() == grain::batch && ports[i].has_gradient)
                size.grow(input.holds == kind::column);
        }
        return size.at(batch_.width);
    }

    /// Whether the kernels skip a group of weight 0. They may if no other example depends on it.
    bool drops_groups() const {
        return batch_.group_weight != nullptr && !batch_.formula.whole.couples_examples();
    }

    /// Throws if the call cannot mean the groups or the batch that it would reduce.
    void check_extent(const communicator& replica) const {
        const form& whole = batch_.formula.whole;
        if (whole.reduces_batch && &replica == &single_device && inside_run()) {
            fail<std::logic_error>(
                "a one_device loss with a batch_ reduction was called inside run, where it would see this "
                "replica's rows alone. Name the strategy in make_loss, and pass the replica");
        }
        if (whole.reduces_groups && batch_.offsets == nullptr && batch_.leading.rank() == 1 &&
            batch_.rows > 1) {
            fail("this formula has a group_ reduction, but the call's ", batch_.rows,
                 " rows lie along one axis, so each would be a group of its own. For packed rows add "
                 "offsets = starts. For padded ones, give the arrays an axis of groups and then one of rows");
        }
    }

    /// Whether the call's step has found the statistics, so that it exchanges none.
    bool is_counted() const { return batch_.described.where.statistics != nullptr && plan_.phases != 0; }

    /// Those statistics. A replica with no rows may have another width, and then gets none.
    std::span<const double> counted_statistics(row_range rows) const {
        const step_statistics* const known = batch_.described.where.statistics;
        if (is_counted() && known->fingerprint == fingerprint()) return known->values;
        if (!is_counted() || rows.size() == 0) return {};
        fail_on_statistics();
    }

    /// In `loss.count`, makes room for a micro-batch's terms in the phase that it has reached.
    template <class Counter>
    void announce_to(Counter& counter) const {
        const int last = counter.phase;
        counter.expect(
            {fingerprint(), statistics_in(2 * last), statistics_in(2 * last + 1), last + 1 < plan_.phases});
        if (last != 0 && counter.known.fingerprint != fingerprint())
            fail(
                "each pass of count must get the same micro-batches, but one has another width or precision");
    }

    /// A hash of the formula, its numbers, the width and the precision.
    std::uint64_t fingerprint() const {
        std::uint64_t hash = hash_step(hash_step(plan_.fingerprint, size_of(batch_.precision)), batch_.width);
        for (std::size_t i = 0; i != plan_.numbers; ++i)
            hash = hash_step(hash, std::bit_cast<std::uint64_t>(numbers_[i]));
        return hash;
    }

private:
    const plan& plan_;
    const checked_call& batch_;
    const double* numbers_;
};

}  // namespace xloss::detail::XLOSS_ISA
