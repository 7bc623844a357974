#pragma once

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include <xloss/cuda/device/result.hpp>
#include <xloss/cuda/device/strided.hpp>

// The work between a formula's sweeps: reductions down the columns of the terms that a sweep has written, and
// the tables that those need. A task is called once with each index below a count, in any order.

namespace xloss::detail::gpu {

using word = binned_accumulator::word;

template <class Task>
__global__ void run_tasks(const __grid_constant__ Task task, std::size_t count) {
    const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
    for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) task(i);
}

/// A row-major matrix of terms. A dead row holds zeros, which a maximum must skip.
struct term_rows {
    const float* terms;
    const float* weights;  ///< 0 for a dead row
    unsigned rows, width;

    XLOSS_DEVICE float at(unsigned row, unsigned column) const {
        return terms[std::size_t{row} * width + column];
    }
    XLOSS_DEVICE float for_maximum(unsigned row, unsigned column) const {
        return weights[row] == 0 ? -INFINITY : at(row, column);
    }
};

/// The consecutive rows that one thread reduces.
inline constexpr unsigned piece_rows = 64;

/// NaN if either is.
template <class T>
XLOSS_DEVICE T largest(T a, T b) {
    return ::isnan(b) || b > a ? b : a;
}

/// Where a replica's groups lie among its rows. Whatever the offsets hold, a group stays within those.
struct group_bounds {
    strided offsets;  ///< if they are not given, each group has `length` rows
    unsigned length, rows, groups;

    XLOSS_DEVICE std::int64_t offset(unsigned group) const {
        return offsets.format.to_integer(offsets.bits(group));
    }

    XLOSS_DEVICE unsigned start(unsigned group) const {
        if (!offsets.is_given()) return group * length;
        const auto first = static_cast<std::uint64_t>(offset(group));
        return first < rows ? static_cast<unsigned>(first) : rows;
    }

    /// The last group whose `start_of` is not after `place`, by binary search.
    template <class Start>
    XLOSS_DEVICE unsigned last_from(std::size_t place, Start start_of) const {
        unsigned low = 0;
        for (unsigned high = groups; high - low > 1;) {
            const unsigned middle = low + (high - low) / 2;
            start_of(middle) <= place ? low = middle : high = middle;
        }
        return low;
    }
};

/// Checks offset i, and finds the group of row i.
struct index_groups {
    group_bounds bounds;
    unsigned* group_of_row;
    result_buffer* result;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        const auto number = static_cast<unsigned>(i);
        if (i < bounds.rows)
            group_of_row[i] = bounds.last_from(i, [&](unsigned g) { return bounds.start(g); });
        if (i > bounds.groups) return;
        const std::int64_t next = bounds.offset(number), last = i == 0 ? 0 : bounds.offset(number - 1);
        const bool ends_well = (i != 0 || next == 0) && (i != bounds.groups || next == bounds.rows);
        if (next < last || next > bounds.rows || !ends_well)
            result->latest().report({input_error::cause::offset, false, 0, number, std::uint64_t(next)});
    }
};

/// One level of a tree that reduces each group's rows in double, `piece_rows` at a time. Pieces count from
/// the group's start, so the order of a sum depends on that group alone. If the group g starts at s in one
/// level, its pieces start at s / piece_rows + g in the next. In the last level, each group has one.
struct reduce_groups {
    group_bounds bounds;
    term_rows first_level;
    bool is_maximum;
    unsigned level = 0;
    const double* from = nullptr;  ///< for a later level
    double* pieces = nullptr;      ///< unless it is the last
    float* results = nullptr;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        const unsigned width = first_level.width, column = static_cast<unsigned>(i % width);
        const std::size_t piece = i / width;
        const auto first_piece = [&](unsigned g) { return start_in(level + 1, g); };
        const unsigned group = pieces ? bounds.last_from(piece, first_piece) : static_cast<unsigned>(piece);
        const std::size_t skipped = pieces ? (piece - first_piece(group)) * piece_rows : 0;
        const std::size_t length = length_of(group), start = start_in(level, group) + skipped;
        const auto count = static_cast<unsigned>(skipped < length ? length - skipped : 0);

        double total = is_maximum ? -INFINITY : 0;
#pragma unroll 8
        for (unsigned k = 0; k < ::min(count, piece_rows); ++k) {
            const auto row = static_cast<unsigned>(start + k);
            const double term = level != 0   ? from[(start + k) * width + column]
                                : is_maximum ? first_level.for_maximum(row, column)
                                             : first_level.at(row, column);
            total = is_maximum ? largest(total, term) : total + term;
        }
        if (pieces) pieces[i] = total;
        if (!pieces) results[i] = static_cast<float>(total);
    }

private:
    XLOSS_DEVICE std::size_t start_in(unsigned which, unsigned group) const {
        std::size_t start = bounds.start(group);
        for (unsigned k = 0; k < which; ++k) start = start / piece_rows + group;
        return start;
    }

    XLOSS_DEVICE unsigned length_of(unsigned group) const {
        const unsigned start = bounds.start(group);
        unsigned length = ::max(bounds.start(group + 1), start) - start;
        for (unsigned k = 0; k < level; ++k) length = (length + piece_rows - 1) / piece_rows;
        return length;
    }
};

/// A float as an integer that has its order. Minus infinity is 0, and NaN is above all numbers.
struct ordered_float {
    static XLOSS_DEVICE word from(float x) {
        const unsigned bits = ::isnan(x) ? 0x7fc00000 : x == 0 ? 0 : __float_as_uint(x);
        return (bits >> 31U != 0 ? ~bits : bits | sign) - minus_infinity;
    }

    static XLOSS_PORTABLE float value(word key) {
        const unsigned shifted = static_cast<unsigned>(key) + minus_infinity;
        const unsigned bits = shifted >> 31U != 0 ? shifted & ~sign : ~shifted;
        return __builtin_bit_cast(float, bits);
    }

private:
    static constexpr unsigned sign = 0x80000000, minus_infinity = 0x007fffff;
};

/// Takes a piece of a column into that column's maximum.
struct maximise_columns {
    term_rows from;
    word* maxima;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        const auto column = static_cast<unsigned>(i % from.width);
        const auto first = static_cast<unsigned>(i / from.width) * piece_rows;
        float most = -INFINITY;
        for (unsigned row = first; row < ::min(first + piece_rows, from.rows); ++row)
            most = largest(most, from.for_maximum(row, column));
        atomicMax(&maxima[column], ordered_float::from(most));
    }
};

/// The threads of `add_columns`, and the most columns that a block takes.
inline constexpr unsigned panel_columns = 128;

/// Adds each column to its exact sum. A block takes a panel of columns, in as many rows at once as its
/// threads cover. Each thread has its own bins, so only the block's totals need atomics.
template <class Accumulator>
__global__ void add_columns(const term_rows from, Accumulator* sums) {
    __shared__ long long bins[warp_size][panel_columns];
    const unsigned first = blockIdx.x * panel_columns, panel = ::min(from.width - first, panel_columns);
    const unsigned stacked = panel_columns / panel, column = first + threadIdx.x % panel;
    for (auto& bin : bins) bin[threadIdx.x] = 0;

    constexpr unsigned in_flight = 4;
    const unsigned step = gridDim.y * stacked, end = threadIdx.x < stacked * panel ? from.rows : 0;
    for (unsigned row = blockIdx.y * stacked + threadIdx.x / panel; row < end; row += in_flight * step) {
        float terms[in_flight];
#pragma unroll
        for (unsigned k = 0; k < in_flight; ++k)
            terms[k] = row + k * step < end ? from.at(row + k * step, column) : 0;
#pragma unroll
        for (unsigned k = 0; k < in_flight; ++k) {
            const auto [bin, units] = sums[column].to_bin(terms[k]);
            bins[bin][threadIdx.x] += units;
        }
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < warp_size * panel; i += panel_columns) {
        long long units = 0;
        for (unsigned k = 0; k < stacked; ++k) units += bins[i / panel][i % panel + k * panel];
        if (units != 0) atomicAdd(&sums[first + i % panel].bins[i / panel], word(units));
    }
}

/// Writes exact sums, and after those some maxima.
struct round_totals {
    const binned_accumulator* sums;
    std::size_t sum_count;
    const word* maxima;
    strided to;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        const float total =
            i < sum_count ? static_cast<float>(sums[i].value()) : ordered_float::value(maxima[i - sum_count]);
        to.write(static_cast<unsigned>(i), scalar(total));
    }
};

/// Converts the entries of an array, from `first` on.
struct convert_numbers {
    strided from;
    unsigned first;
    float* to;

    XLOSS_DEVICE void operator()(std::size_t i) const { to[i] = from.read(first + static_cast<unsigned>(i)); }
};

/// The same for numbers of the host's. They travel as the kernel's parameters, which a graph keeps.
struct upload_numbers {
    static constexpr std::size_t most = 256;

    std::uint64_t bits[most];
    element_format format;
    float* to;

    XLOSS_DEVICE void operator()(std::size_t i) const { to[i] = format.to_float(bits[i]); }
};

enum class combine : bool { sum, maximum };

/// Combines the replicas' arrays, which lie end to end.
struct combine_words {
    const word* all;
    std::size_t length, replicas;
    combine how;
    word* to;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        word total = 0;
        for (std::size_t r = 0; r < replicas; ++r) {
            const word next = all[r * length + i];
            total = how == combine::sum ? total + next : next > total ? next : total;
        }
        to[i] = total;
    }
};

}  // namespace xloss::detail::gpu
