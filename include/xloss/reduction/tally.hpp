#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include <xloss/reduction/exact_accumulator.hpp>

namespace xloss::detail {

/// Some rows, counted: what replicas exchange to agree on a divisor.
struct tally {
    std::uint64_t entries = 0;  ///< along the first axis
    std::uint64_t rows = 0;     ///< masked ones included
    exact_accumulator counted;  ///< the unmasked rows, or their weights

    tally& operator+=(const tally& other) {
        entries += other.entries;
        rows += other.rows;
        counted += other.counted;
        return *this;
    }
};

/// What the rows of a step are divided by, and where that number comes from.
struct basis {
    double divisor = 1;
    std::uint64_t count = 0;              ///< which count found it; 0 if it was known beforehand
    std::optional<std::uint64_t> rows{};  ///< the rows that it stands for, if that is known

    /// The basis of everything in `total`. No two calls give the same one.
    static basis of(const tally& total) {
        static std::atomic<std::uint64_t> threads = 0;
        thread_local std::uint64_t counts = ++threads << 40U;
        return {total.counted.value(), ++counts, total.rows};
    }
};

}  // namespace xloss::detail
