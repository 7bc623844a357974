#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Some rows, counted: what replicas exchange to agree on a divisor.
struct row_count {
    std::uint64_t groups = 0;
    std::uint64_t rows = 0;      ///< masked ones included
    std::uint64_t examples = 0;  ///< the live ones that count once
    bool has_weights = false;
    exact_accumulator weights{};  ///< of the others

    /// A hash of the gradients that the call asks for, if the batch's statistics depend on that.
    std::uint64_t gradients = 0;
    bool gradients_differ = false;

    row_count& operator+=(const row_count& other) {
        groups += other.groups;
        rows += other.rows;
        examples += other.examples;
        has_weights |= other.has_weights;
        weights += other.weights;
        gradients_differ |= other.gradients_differ || gradients != other.gradients;
        return *this;
    }

    /// Their part of the divisor.
    XLOSS_PER_ISA double total() const {
        if (!has_weights) return static_cast<double>(examples);
        exact_accumulator all = weights;
        all.add(static_cast<double>(examples));
        return all.value();
    }
};

/// A number that no other call in this process returns, and never 0. Each thread draws from its own block.
/// It is exported, so that shared libraries have the same counters, even under `-fvisibility=hidden`.
[[gnu::visibility("default")]] inline std::uint64_t next_count_id() {
    static std::atomic<std::uint64_t> threads = 0;
    thread_local std::uint64_t last = ++threads << 40U;
    return ++last;
}

/// What the rows of a step are divided by, and where that number comes from.
struct normaliser {
    double divisor = 1;
    std::uint64_t count = 0;              ///< which count found it; 0 if it was known beforehand
    std::optional<std::uint64_t> rows{};  ///< the rows that it stands for, if that is known
    bool is_uncounted = false;            ///< whether it is of a step whose count was skipped, as a sum's is

    /// The normaliser of everything in `all`. No two calls give the same one.
    XLOSS_PER_ISA static normaliser of(const row_count& all, detail::divisor by = detail::divisor::rows) {
        if (by == detail::divisor::one) return {1, next_count_id()};
        return {all.total(), next_count_id(), all.rows};
    }
};

}  // namespace xloss::detail
