#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>

#include <xloss/call/checked_call.hpp>
#include <xloss/cpu/convert.hpp>
#include <xloss/reduction/exact_sum.hpp>

// From masks, labels and weights to one checked weight a row.

namespace xloss::detail::XLOSS_ISA {

/// All that decides how much each row of a call counts, read as `T`. It works on a chunk's row buffers: that
/// of the weights, and then one for each label, in the order of the call's arrays.
template <class T>
class row_weights {
public:
    static constexpr std::size_t buffer_size = sizeof(row_buffer<T>) / sizeof(T);

    /// Unless it is `weighted`, a live row has weight 1.
    row_weights(const checked_call& batch, const converter<T>& convert, bool weighted = true)
        : batch_(batch), convert_(convert), weighted_(weighted && batch.has_row_weights()) {}

    /// Whether every row has weight 1.
    bool are_all_1() const { return !batch_.masks && !weighted_; }

    /// Reads the labels. `T` holds every class exactly, and a label that it rounds names no class either way.
    void read_labels(std::size_t first, std::size_t count, T* buffers) const {
        each_label(buffers,
                   [&](const array_argument& a, T* codes) { convert_.read(a, first, count, codes); });
    }

    /// Reads the labels, and gives each row its weight: 0 if it is masked or its label is ignored. Afterwards
    /// every label names a class, so that a row that does not count is safe to gather from. With `Counts`, it
    /// checks the other rows, and returns how many they are.
    template <bool Counts>
    [[gnu::noinline]] T weigh(std::size_t first, std::size_t count, T* buffers) const {
        row_buffer<T> marks;
        T ignored[max_inputs], *next = ignored;
        const bool masked = batch_.mask != nullptr;
        if (masked) convert_.read(*batch_.mask, first, count, marks.data);
        const T* const factors =
            weighted_ && batch_.weight ? convert_.view(*batch_.weight, first, count, buffers) : nullptr;
        each_label(buffers, [&](const array_argument& a, T* codes) {
            *next++ = read_ignored(a, first, count, codes);
        });

        const std::size_t labels = batch_.labels;
        const std::size_t unpadded = std::clamp(batch_.unpadded_rows, first, first + count) - first;
        const V classes(static_cast<T>(batch_.classes)), limit(most());
        V unmasked(0);
        auto good = unmasked == V(0);
        each_block<T>(count, [&](std::size_t i) XLOSS_INLINE_LAMBDA {
            T* const codes = buffers + buffer_size + i;
            V present = masked ? V::load(marks.data + i) : V(1);
            if (i + V::size > unpadded)
                present = keep(V::iota() < V(static_cast<T>(static_cast<int>(unpadded - i))), present);
            for (std::size_t k = 0; k != labels; ++k)
                present = drop(V::load(codes + k * buffer_size) == V(ignored[k]), present);
            const auto dead = present == V(0);

            V w = drop(dead, V(1));
            if constexpr (Counts) unmasked = unmasked + w;
            if (factors) w = drop(dead, V::load(factors + i));
            w.store(buffers + i);
            if constexpr (Counts) good = good & is_weight(w, limit);

            for (std::size_t k = 0; k != labels; ++k) {
                const V code = V::load(codes + k * buffer_size);
                const auto inside = (code >= V(0)) & (code < classes);
                keep(inside, code).store(codes + k * buffer_size);
                if constexpr (Counts) good = good & (inside | (w == V(0)));
            }
        });
        if (Counts && !all(good)) fail_in(first, count, buffers);
        if (weighted_ && batch_.class_weight) weigh_classes(first, count, buffers, marks);
        return fold_lanes(unmasked, std::plus<>{});
    }

    /// Checks every label and weight of these rows, and counts their weights if the call divides by that, and
    /// otherwise those of them that are not masked.
    row_count count(row_range rows) const {
        row_count result;
        result.rows = rows.size();
        result.has_weights = batch_.described.by == divisor::weight && weighted_;
        if (!result.has_weights && !batch_.masks) result.examples = rows.size();
        if (rows.size() == 0 || (are_all_1() && labels_are_classes(rows))) return result;

        if (weighted_ && batch_.class_weight) check_class_weights();
        work_space<T> memory((1 + batch_.labels) * buffer_size);
        T* const buffers = memory.data();
        each_chunk(rows.begin, rows.end, chunk_rows, [&](std::size_t first, std::size_t count) {
            const T unmasked = weigh<true>(first, count, buffers);
            if (result.has_weights) add_exactly(result.weights, buffers, count);
            if (!result.has_weights && batch_.masks) result.examples += static_cast<std::uint32_t>(unmasked);
        });
        return result;
    }

    /// Calls `f(first, count, weights)` for each chunk of some rows.
    void each_weighed(row_range rows, auto f) const {
        const simd::scratch<T> buffers((1 + batch_.labels) * buffer_size);
        each_chunk(rows.begin, rows.end, chunk_rows, [&](std::size_t first, std::size_t count) {
            weigh<false>(first, count, buffers.data());
            f(first, count, buffers.data());
        });
    }

    /// Throws unless each of `count` groups' `weights` is one. They are followed by zeros up to a whole
    /// `row_lanes`.
    void check_group_weights(const T* weights, std::size_t first, std::size_t count) const {
        if (const std::size_t bad = find_bad_weight(weights, count); bad != count)
            fail_weight("weight", weights[bad], {batch_, first + bad, true});
    }

private:
    using V = row_lanes<T>;

    /// The largest weight that the kernel's type holds.
    T most() const { return static_cast<T>(real_range(batch_.precision).most); }

    template <class Number>
    static XLOSS_INLINE auto is_weight(const Number& w, const Number& limit) {
        return (w >= Number(0)) & (w <= limit);
    }

    /// Calls `f(array, buffer)` for each label.
    XLOSS_INLINE void each_label(T* buffers, auto f) const {
        for (const array_argument& a : batch_.described.arrays) {
            if (a.is_label()) f(a, buffers += buffer_size);
        }
    }

    /// Reads labels, and returns what it gives for the ignored one and for no other. NaN if there is none.
    [[gnu::noinline]] T read_ignored(const array_argument& a, std::size_t first, std::size_t count,
                                     T* codes) const {
        convert_.read(a, first, count, codes);
        if (!batch_.ignores(a)) return std::numeric_limits<T>::quiet_NaN();
        const std::int64_t exact = *batch_.described.ignore_label;
        const T ignored =
            a.type == dtype::u64 ? static_cast<T>(static_cast<std::uint64_t>(exact)) : static_cast<T>(exact);
        if (std::abs(ignored) < 2 / std::numeric_limits<T>::epsilon()) return ignored;
        for (std::size_t i = 0; i < count; ++i) {  // its neighbours round to the same number
            if (codes[i] == ignored && integer_at(a, first + i) != exact) codes[i] = -1;
        }
        return ignored;
    }

    /// The first of `count` weights that is negative, too large or NaN, or else `count`. They are followed by
    /// zeros up to a whole `row_lanes`.
    [[gnu::noinline]] std::size_t find_bad_weight(const T* weights, std::size_t count) const {
        if (batch_.described.signed_weights) return count;
        std::size_t i = 0;
        while (i < count && all(is_weight(V::load(weights + i), V(most())))) i += V::size;
        while (i < count && is_weight(weights[i], most())) ++i;
        return std::min(i, count);
    }

    bool labels_are_classes(row_range rows) const {
        return std::all_of(
            batch_.described.arrays.begin(), batch_.described.arrays.end(), [&](const array_argument& a) {
                return !a.is_label() || convert_.are_classes(a, rows.begin, rows.size(), batch_.classes);
            });
    }

    /// Throws for the first bad weight or label among rows that `weigh` has found one in.
    [[gnu::cold, gnu::noinline]] void fail_in(std::size_t first, std::size_t count, T* buffers) const {
        for (std::size_t i = 0; i < count; ++i) {
            const row_of row{batch_, first + i};
            if (!is_weight(buffers[i], most())) fail_weight("weight", buffers[i], row);
            each_label(buffers, [&](const array_argument& a, T* /*codes*/) {
                const auto code = static_cast<std::uint64_t>(integer_at(a, row.row));
                if (buffers[i] > 0 && code >= batch_.classes) fail_label(a, code, row);
            });
        }
    }

    /// A call with `class_weight` has one label. It overwrites `factors`.
    [[gnu::noinline]] void weigh_classes(std::size_t first, std::size_t count, T* buffers,
                                         row_buffer<T>& factors) const {
        convert_.pick(*batch_.class_weight, buffers + buffer_size, count, factors.data);
        each_block<T>(count, [&](std::size_t i) {
            const V w = V::load(buffers + i);
            drop(w == V(0), w * V::load(factors.data + i)).store(buffers + i);
        });
        if (const std::size_t bad = find_bad_weight(buffers, count); bad != count)
            fail_weight("weight times class_weight", buffers[bad], {batch_, first + bad});
    }

    [[gnu::noinline]] void check_class_weights() const {
        row_buffer<T> values;
        each_chunk(0, batch_.classes, chunk_rows, [&](std::size_t first, std::size_t count) {
            convert_.read(*batch_.class_weight, first, count, values.data);
            if (const std::size_t bad = find_bad_weight(values.data, count); bad != count)
                fail_class_weight(values.data[bad], first + bad);
        });
    }

    const checked_call& batch_;
    const converter<T>& convert_;
    bool weighted_;
};

}  // namespace xloss::detail::XLOSS_ISA
