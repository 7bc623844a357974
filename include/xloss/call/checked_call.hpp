#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include <xloss/batch/shard.hpp>
#include <xloss/call/call.hpp>
#include <xloss/call/errors.hpp>
#include <xloss/call/geometry.hpp>
#include <xloss/call/head_tiles.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The rows [begin, end) of a batch, which are those of the groups [first_group, end_group).
struct row_range {
    std::size_t begin, end;
    std::size_t first_group, end_group;

    std::size_t size() const { return end - begin; }
    std::size_t groups() const { return end_group - first_group; }
};

/// Whether an integer type has this value. The 64-bit ones are taken modulo 2^64.
inline bool has_value(dtype integer, std::int64_t value) {
    const std::size_t bits = 8 * size_of(integer);
    if (bits == 64) return true;
    const std::int64_t span = std::int64_t{1} << bits, least = is_signed_integer(integer) ? -span / 2 : 0;
    return value >= least && value < least + span;
}

/// An integer as it is stored. An unsigned one of 64 bits is taken modulo 2^64.
[[gnu::noinline]] inline std::int64_t integer_at(const array_argument& a, std::size_t row) {
    static_assert(std::endian::native == std::endian::little);
    std::uint64_t bits = 0;
    with_constant_size(static_cast<std::ptrdiff_t>(size_of(a.type)), [&](auto size) {
        std::memcpy(&bits, a.rows.row(row), std::min(static_cast<std::size_t>(size), sizeof bits));
    });
    const std::size_t unused = is_signed_integer(a.type) ? 64 - 8 * size_of(a.type) : 0;
    return static_cast<std::int64_t>(bits << unused) >> unused;
}

/// A call whose shapes have been checked.
struct checked_call : geometry {
    const call& described;
    const signature& formula;
    dtype precision;
    const array_argument *weight = nullptr, *group_weight = nullptr, *class_weight = nullptr, *mask = nullptr,
                         *offsets = nullptr, *transcript = nullptr, *out = nullptr;
    std::size_t labels = 0;
    std::size_t unpadded_rows;
    bool masks;                 ///< whether some rows may be masked, ignored or padding
    bool has_columnar = false;  ///< whether some array has contiguous columns, and not rows

    checked_call(const call& c, const signature& rules, dtype computed_in)
        : geometry(measure(c, rules, computed_in)),
          described(c),
          formula(rules),
          precision(computed_in),
          unpadded_rows(c.padding_begins < leading[0] ? c.padding_begins * rows_per_entry() : rows),
          masks(c.padding_begins < leading[0]) {
        if (c.global_batch.value_or(0) < 0)
            fail("global_batch is ", *c.global_batch, ", but a number of rows cannot be negative");
        check_grad_scale(c.grad_scale, real_range(precision));
        check_overlaps(c.arrays);
        if (c.where.replica != nullptr && !c.where.shared) replica = c.where.replica->index();
    }

    bool has_row_weights() const { return weight != nullptr || class_weight != nullptr; }

    bool ignores(const array_argument& a) const {
        return a.is_label() && described.ignore_label && has_value(a.type, *described.ignore_label);
    }

    /// Whether the divisor is the number of rows, whatever the arrays hold.
    bool rows_count_once() const {
        return !masks && !formula.per_group() && (described.by != divisor::weight || !has_row_weights());
    }

    /// The array of an input or a Hessian, or that of an input's gradient if the call has one.
    const array_argument* find(const parameter_name& input, bool gradient) const {
        for (const array_argument& a : described.arrays) {
            if (a.belongs_to(input) &&
                (gradient && input.is == role::input ? a.is_gradient() : a.is == input.is))
                return &a;
        }
        return nullptr;
    }

    std::size_t first_row(std::size_t group) const {
        return offsets != nullptr ? static_cast<std::size_t>(integer_at(*offsets, group))
                                  : group * rows_per_entry();
    }

    /// Part `index` of `count`. It is cut between groups, and packed ones are shared out by their rows.
    row_range part(std::size_t index, std::size_t count) const {
        if (count == 1) return {0, rows, 0, groups};
        const auto first_group = [&](std::size_t k) {
            if (k == count) return groups;
            if (offsets == nullptr) return split(groups, k, count).begin();
            std::size_t low = 0;
            for (std::size_t high = groups, row = split(rows, k, count).begin(); low < high;) {
                const std::size_t middle = (low + high) / 2;
                first_row(middle) < row ? low = middle + 1 : high = middle;
            }
            return low;
        };
        const std::size_t first = first_group(index), end = first_group(index + 1);
        return {first_row(first), first_row(end), first, end};
    }

    /// The tiles in which a replica computes its rows of the products; null if the call has none. The back
    /// end needs `reserved` bytes of their memory for itself.
    std::unique_ptr<head_tiles> open_heads(const communicator& peers, row_range mine,
                                           std::size_t reserved = 0) const {
        if (described.heads == nullptr) return nullptr;
        return described.heads->open({peers, mine.begin, mine.end, width, columns, order, reserved,
                                      formula.whole.reduces_groups || formula.whole.reduces_batch});
    }

    /// Finds an array's rows, and notes what it is to the call. It reads nothing that lies on a device.
    XLOSS_INLINE void bind(array_argument& a) {
        a.rows = a.per_element() ? a.as_rows(columns, width, order)
                                 : a.as_rows(axes_from(shape::max_rank), 1, order);
        has_columnar |= a.rows.is_columnar();
        if (extent_of(a, formula.per_group()) == extent::prefix && a.shape().rank() != leading.rank() &&
            rows != 0)
            a.repeat = rows / a.shape().count();

        switch (a.is) {
            case role::weight: (formula.per_group() ? group_weight : weight) = &a; break;
            case role::class_weight: class_weight = &a; break;
            case role::mask: mask = &a; break;
            case role::offsets: offsets = &a; break;
            case role::transcript: transcript = &a; break;
            case role::out: out = &a; break;
            default: labels += a.is_label();
        }
        if (a.is == role::offsets && !described.on_device) check_offsets(a);
        masks |= a.is == role::mask || ignores(a);
    }

private:
    [[gnu::noinline]] void check_offsets(const array_argument& a) const {
        std::int64_t last = 0;
        for (std::size_t i = 0; i <= groups; ++i) {
            const std::int64_t next = integer_at(a, i);
            const bool fits = next >= last && static_cast<std::size_t>(next) <= rows;
            if (!fits || (i == 0 && next != 0) || (i == groups && static_cast<std::size_t>(next) != rows))
                fail_offset(next, i, rows);
            last = next;
        }
    }
};

}  // namespace xloss::detail::XLOSS_ISA
