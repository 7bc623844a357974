#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>

#include <xloss/loss/column.hpp>
#include <xloss/loss/faults.hpp>
#include <xloss/reduction/exact_sum.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/row_count.hpp>

// From masks, labels and weights to one checked weight a row.

namespace xloss::detail::XLOSS_ISA {

/// The rows [begin, end) of a batch.
struct row_range {
    std::size_t begin, end;

    /// Calls `f(first, count)` for each chunk.
    template <class F>
    XLOSS_INLINE void each_chunk(F f) const {
        for (std::size_t first = begin; first < end; first += chunk_rows)
            f(first, std::min(chunk_rows, end - first));
    }
};

/// All that decides how much each row of a call counts, read as `T`.
template <class T, std::size_t Labels>
struct weighing {
    const geometry& batch;
    std::array<label_reader<T>, Labels> labels;
    column_reader<T> weight, mask, class_weight;
    T most;  ///< the largest weight that the kernel's type holds

    /// A chunk's weights and labels.
    struct buffers {
        row_buffer<T> weights;
        std::array<row_buffer<T>, Labels> labels;
    };

    /// Whether some rows may be masked.
    bool masks() const {
        return mask || std::any_of(labels.begin(), labels.end(),
                                   [](const auto& l) { return !std::isnan(l.ignored()); });
    }

    bool weights() const { return weight || class_weight; }

    void read_labels(std::size_t first, std::size_t count, buffers& into) const {
        for (std::size_t i = 0; i != Labels; ++i) labels[i].read(first, count, into.labels[i].data);
    }

    /// Reads the labels, and gives each row its weight: 0 if it is masked or its label is ignored. Afterwards
    /// every label names a class, so that a row that does not count is safe to gather from. With `Counts`, it
    /// checks the other rows, and returns how many they are.
    template <bool Counts>
    T weigh(std::size_t first, std::size_t count, buffers& rows) const {
        T* const product = rows.weights.data;
        row_buffer<T> marks;
        if (mask) mask.read(first, count, marks.data);
        const T* const factors = weight ? weight.view(first, count, product) : nullptr;
        read_labels(first, count, rows);

        const bool masked = static_cast<bool>(mask);
        const V classes(static_cast<T>(batch.classes)), limit(most);
        V unmasked(0);
        auto good = unmasked == V(0);
        each_block<T>(count, [&](std::size_t i) XLOSS_INLINE_LAMBDA {
            V present = masked ? V::load(marks.data + i) : V(1);
            if (count - i < V::size)
                present = keep(V::iota() < V(static_cast<T>(static_cast<int>(count - i))), present);
            auto dead = present == V(0);
            for (std::size_t k = 0; k != Labels; ++k)
                dead = dead | (V::load(rows.labels[k].data + i) == V(labels[k].ignored()));

            V w = drop(dead, V(1));
            if constexpr (Counts) unmasked = unmasked + w;
            if (factors) w = drop(dead, V::load(factors + i));
            w.store(product + i);
            if constexpr (Counts) good = good & is_weight(w, limit);

            for (std::size_t k = 0; k != Labels; ++k) {
                const V code = V::load(rows.labels[k].data + i);
                const auto inside = (code >= V(0)) & (code < classes);
                keep(inside, code).store(rows.labels[k].data + i);
                if constexpr (Counts) good = good & (inside | (w == V(0)));
            }
        });
        if (Counts && !all(good)) fail_in(first, count, rows);
        if (Labels != 0 && class_weight) weigh_classes(first, count, rows);
        return fold_lanes(unmasked, std::plus<>{});
    }

    /// Checks every label and weight of these rows, and counts their weights if `by` says so, and otherwise
    /// those of them that are not masked.
    row_count count(divisor by, row_range rows) const {
        const std::size_t size = rows.end - rows.begin;
        row_count result{.rows = size, .counted = {}};
        const bool adds_weights = by == divisor::weight && weights(), adds_marks = !adds_weights && masks();
        if (!adds_weights && !adds_marks) result.counted.add(static_cast<double>(size));
        if (size == 0 || (Labels == 0 && !mask && !weight)) return result;

        if (Labels != 0 && class_weight) check_class_weights();
        const bool labels_alone = !masks() && !weights();
        simd::local<buffers, stack_bytes::row_buffers> storage;
        buffers& chunk = *storage;
        rows.each_chunk([&](std::size_t first, std::size_t count) {
            if (labels_alone && labels_are_classes(first, count, chunk)) return;
            const T unmasked = weigh<true>(first, count, chunk);
            if (adds_marks) result.counted.add(unmasked);
            if (adds_weights) add_exactly(result.counted, chunk.weights.data, count);
        });
        return result;
    }

private:
    using V = row_lanes<T>;

    template <class Number>
    static XLOSS_INLINE auto is_weight(const Number& w, const Number& limit) {
        return (w >= Number(0)) & (w <= limit);
    }

    /// The first of `count` weights that is negative, too large or NaN, or else `count`. They are followed by
    /// zeros up to a whole `row_lanes`.
    [[gnu::noinline]] std::size_t find_bad_weight(const T* weights, std::size_t count) const {
        std::size_t i = 0;
        while (i < count && all(is_weight(V::load(weights + i), V(most)))) i += V::size;
        while (i < count && is_weight(weights[i], most)) ++i;
        return std::min(i, count);
    }

    bool labels_are_classes(std::size_t first, std::size_t count, buffers& rows) const {
        read_labels(first, count, rows);
        return std::all_of(rows.labels.begin(), rows.labels.end(), [&](const row_buffer<T>& codes) {
            return simd::all_between_0_and(static_cast<T>(batch.classes) - 1, codes.data,
                                           std::max(count, V::size));
        });
    }

    /// Throws for the first bad weight or label among rows that `weigh` has found one in.
    [[gnu::cold, gnu::noinline]] void fail_in(std::size_t first, std::size_t count, buffers& rows) const {
        read_labels(first, count, rows);
        for (std::size_t i = 0; i < count; ++i) {
            const T w = rows.weights.data[i];
            if (!is_weight(w, most)) fail_weight("weight", w, {batch, first + i});
            for (std::size_t k = 0; k != Labels && w > 0; ++k) {
                if (const T code = rows.labels[k].data[i]; code < 0 || code >= static_cast<T>(batch.classes))
                    fail_label(labels[k].name(), labels[k].text(first + i), {batch, first + i});
            }
        }
    }

    [[gnu::noinline]] void weigh_classes(std::size_t first, std::size_t count, buffers& rows) const {
        T* const product = rows.weights.data;
        row_buffer<T> factors;
        for (const row_buffer<T>& codes : rows.labels) {
            class_weight.pick(codes.data, count, factors.data);
            each_block<T>(count, [&](std::size_t i) {
                const V w = V::load(product + i);
                drop(w == V(0), w * V::load(factors.data + i)).store(product + i);
            });
            if (const std::size_t bad = find_bad_weight(product, count); bad != count)
                fail_weight("weight times class_weight", product[bad], {batch, first + bad});
        }
    }

    [[gnu::noinline]] void check_class_weights() const {
        row_buffer<T> values;
        row_range{0, batch.classes}.each_chunk([&](std::size_t first, std::size_t count) {
            class_weight.read(first, count, values.data);
            if (const std::size_t bad = find_bad_weight(values.data, count); bad != count)
                fail_class_weight(values.data[bad], first + bad);
        });
    }
};

}  // namespace xloss::detail::XLOSS_ISA
