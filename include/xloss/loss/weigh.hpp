#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <optional>

#include <xloss/loss/column.hpp>
#include <xloss/loss/faults.hpp>
#include <xloss/reduction/exact_sum.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/tally.hpp>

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

/// The first lane that holds.
template <class V>
XLOSS_INLINE std::size_t first_lane(const typename V::mask& lanes) {
    typename V::value_type flags[V::size];
    keep(lanes, V(1)).store(flags);
    std::size_t lane = 0;
    while (flags[lane] == 0) ++lane;
    return lane;
}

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
            if (Counts && factors) check_weights("weight", first + i, product + i, limit);

            for (std::size_t k = 0; k != Labels; ++k) {
                const V code = V::load(rows.labels[k].data + i);
                const auto outside = (code < V(0)) | (code >= classes);
                if (!any(outside)) continue;
                drop(outside, code).store(rows.labels[k].data + i);
                if (const auto bad = outside & (w > V(0)); Counts && any(bad))
                    fail_label_in(k, first + i + first_lane<V>(bad));
            }
        });
        if (Labels != 0 && class_weight) weigh_classes(first, count, rows);
        return fold_lanes(unmasked, std::plus<>{});
    }

    /// Checks every label and weight of these rows, and counts their weights if `by` says so, and otherwise
    /// those of them that are not masked.
    tally count(divisor by, row_range rows) const {
        const std::size_t size = rows.end - rows.begin;
        tally result{.rows = size, .counted = {}};
        const bool adds_weights = by == divisor::weight && weights(), adds_marks = !adds_weights && masks();
        if (!adds_weights && !adds_marks) result.counted.add(static_cast<double>(size));
        if (size == 0 || (Labels == 0 && !mask && !weight)) return result;

        if (Labels != 0 && class_weight) check_class_weights();
        buffers chunk;
        rows.each_chunk([&](std::size_t first, std::size_t count) {
            const T unmasked = weigh<true>(first, count, chunk);
            if (adds_marks) result.counted.add(unmasked);
            if (adds_weights) add_exactly(result.counted, chunk.weights.data, count);
        });
        return result;
    }

private:
    using V = row_lanes<T>;

    /// The first of a block's weights that is negative, too large or NaN.
    static XLOSS_INLINE std::optional<std::size_t> find_bad_weight(const T* block, const V& limit) {
        const V w = V::load(block);
        const auto good = (w >= V(0)) & (w <= limit);
        if (all(good)) [[likely]]
            return std::nullopt;
        return first_lane<V>(!good);
    }

    XLOSS_INLINE void check_weights(const char* name, std::size_t row, const T* block, const V& limit) const {
        if (const auto bad = find_bad_weight(block, limit))
            fail_weight(name, block[*bad], {batch, row + *bad});
    }

    [[noreturn, gnu::cold]] void fail_label_in(std::size_t k, std::size_t row) const {
        fail_label(labels[k].name(), labels[k].text(row), {batch, row});
    }

    void weigh_classes(std::size_t first, std::size_t count, buffers& rows) const {
        T* const product = rows.weights.data;
        row_buffer<T> factors;
        for (const row_buffer<T>& codes : rows.labels) {
            class_weight.pick(codes.data, count, factors.data);
            each_block<T>(count, [&](std::size_t i) {
                const V w = V::load(product + i);
                drop(w == V(0), w * V::load(factors.data + i)).store(product + i);
                check_weights("weight times class_weight", first + i, product + i, V(most));
            });
        }
    }

    void check_class_weights() const {
        row_buffer<T> values;
        row_range{0, batch.classes}.each_chunk([&](std::size_t first, std::size_t count) {
            class_weight.read(first, count, values.data);
            each_block<T>(count, [&](std::size_t i) {
                if (const auto bad = find_bad_weight(values.data + i, V(most)))
                    fail_class_weight(values.data[i + *bad], first + i + *bad);
            });
        });
    }
};

}  // namespace xloss::detail::XLOSS_ISA
