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

/// The first of `count` numbers of a row buffer for which `is_bad(i)` holds in its lane.
template <class T, class Test>
XLOSS_INLINE std::optional<std::size_t> find_bad(std::size_t count, Test is_bad) {
    using V = row_lanes<T>;
    for (std::size_t i = 0; i < count; i += V::size) {
        const typename V::mask bad = is_bad(i);
        if (any(bad)) [[unlikely]] {
            T flags[V::size];
            keep(bad, V(1)).store(flags);
            return i + static_cast<std::size_t>(std::find(flags, flags + V::size, T{1}) - flags);
        }
    }
    return std::nullopt;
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

    /// Reads the labels, and sets a row's weight to 0 if it is masked or its label is ignored, and else to 1.
    void mark(std::size_t first, std::size_t count, buffers& into) const {
        T* const marks = into.weights.data;
        if (mask) mask.read(first, count, marks);
        each_block<T>(count, [&](std::size_t i) {
            const V present = keep(V::iota() < V(static_cast<T>(static_cast<int>(count - i))), V(1));
            (mask ? drop(V::load(marks + i) == V(0), present) : present).store(marks + i);
        });
        read_labels(first, count, into);
        for (std::size_t k = 0; k != Labels; ++k) {
            const T ignored = labels[k].ignored();
            if (std::isnan(ignored)) continue;
            each_block<T>(count, [&](std::size_t i) {
                drop(V::load(into.labels[k].data + i) == V(ignored), V::load(marks + i)).store(marks + i);
            });
        }
    }

    /// Multiplies the marks by the weights, and checks the rows that are left. Afterwards every label names
    /// a class, so that a row that does not count is safe to gather from.
    void weigh(std::size_t first, std::size_t count, buffers& rows) const {
        T* const product = rows.weights.data;
        row_buffer<T> factors;
        const auto multiply = [&](const char* name) {
            each_block<T>(count, [&](std::size_t i) {
                const V w = V::load(product + i);
                drop(w == V(0), w * V::load(factors.data + i)).store(product + i);
            });
            if (const auto bad = find_bad_weight(product, count)) {
                fail_weight(name, product[*bad], {batch, first + *bad});
            }
        };
        if (weight) {
            weight.read(first, count, factors.data);
            multiply("weight");
        }
        for (std::size_t k = 0; k != Labels; ++k) {
            check_labels(labels[k], first, count, rows.labels[k].data, product);
            if (!class_weight) continue;
            class_weight.pick(rows.labels[k].data, count, factors.data);
            multiply("weight times class_weight");
        }
    }

    /// Checks every label and weight of these rows, and counts their weights if `by` says so, and otherwise
    /// those of them that are not masked.
    tally count(divisor by, row_range rows) const {
        const std::size_t size = rows.end - rows.begin;
        tally result{.rows = size, .counted = {}};
        const bool adds_weights = by == divisor::weight && weights(), adds_marks = !adds_weights && masks();
        if (!adds_weights && !adds_marks) result.counted.add(static_cast<double>(size));
        if (size == 0 || (Labels == 0 && !mask && !weight)) return result;

        if (class_weight) check_class_weights();
        buffers chunk;
        rows.each_chunk([&](std::size_t first, std::size_t count) {
            mark(first, count, chunk);
            if (adds_marks) result.counted.add(marked(chunk.weights.data, count));
            weigh(first, count, chunk);
            if (adds_weights) add_exactly(result.counted, chunk.weights.data, count);
        });
        return result;
    }

private:
    using V = row_lanes<T>;

    static double marked(const T* marks, std::size_t count) {
        V ones(0);
        each_block<T>(count, [&](std::size_t i) { ones = ones + V::load(marks + i); });
        return fold_lanes(ones, std::plus<>{});
    }

    std::optional<std::size_t> find_bad_weight(const T* values, std::size_t count) const {
        return find_bad<T>(count, [values, limit = V(most)](std::size_t i) {
            const V w = V::load(values + i);
            return !((w >= V(0)) & (w <= limit));
        });
    }

    void check_class_weights() const {
        row_buffer<T> values;
        row_range{0, batch.classes}.each_chunk([&](std::size_t first, std::size_t count) {
            class_weight.read(first, count, values.data);
            if (const auto bad = find_bad_weight(values.data, count)) {
                fail_class_weight(values.data[*bad], first + *bad);
            }
        });
    }

    void check_labels(const label_reader<T>& source, std::size_t first, std::size_t count, T* codes,
                      const T* live) const {
        const auto bad = find_bad<T>(count, [=, classes = V(static_cast<T>(batch.classes))](std::size_t i) {
            const V code = V::load(codes + i);
            const auto outside = (code < V(0)) | (code >= classes);
            drop(outside, code).store(codes + i);
            return outside & (V::load(live + i) > V(0));
        });
        if (!bad) return;
        fail_label(source.name(), source.text(first + *bad), {batch, first + *bad});
    }
};

}  // namespace xloss::detail::XLOSS_ISA
