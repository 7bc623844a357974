#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Some rows, counted: what replicas exchange to agree on a divisor.
struct row_count {
    std::uint64_t entries = 0;  ///< along the first axis
    std::uint64_t rows = 0;     ///< masked ones included
    exact_accumulator counted;  ///< the unmasked rows, or their weights

    row_count& operator+=(const row_count& other) {
        entries += other.entries;
        rows += other.rows;
        counted += other.counted;
        return *this;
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

    /// The normaliser of everything in `total`. No two calls give the same one.
    XLOSS_PER_ISA static normaliser of(const row_count& total) {
        return {total.counted.value(), next_count_id(), total.rows};
    }
};

}  // namespace xloss::detail
