#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>

#include <xloss/loss/job.hpp>

// From masks, labels and weights to one checked weight a row.

namespace xloss::detail {

/// The first of `count` numbers of a row buffer for which `is_bad(i)` holds in its lane.
template <class T, class Test>
XLOSS_INLINE std::optional<std::size_t> find_bad(std::size_t count, Test is_bad) {
    using V = row_lanes<T>;
    for (std::size_t i = 0; i < count; i += V::size) {
        const typename V::mask bad = is_bad(i);
        if (!any(bad)) [[likely]]
            continue;
        T flags[V::size];
        keep(bad, V(1)).store(flags);
        return i + static_cast<std::size_t>(std::find(flags, flags + V::size, T{1}) - flags);
    }
    return std::nullopt;
}

template <class T>
std::optional<std::size_t> find_bad_weight(const T* weights, std::size_t count) {
    using V = row_lanes<T>;
    return find_bad<T>(count, [&](std::size_t i) {
        const V w = V::load(weights + i);
        return !((w >= V(0)) & (w < V(std::numeric_limits<T>::infinity())));
    });
}

template <class T>
void check_class_weights(const job<T>& call) {
    row_buffer<T> weights;
    for (std::size_t first = 0; first < call.batch.width; first += chunk_rows) {
        const std::size_t count = std::min(chunk_rows, call.batch.width - first);
        call.class_weight.read(first, count, weights.data);
        if (const auto bad = find_bad_weight(weights.data, count)) {
            fail_class_weight(weights.data[*bad], first + *bad);
        }
    }
}

/// Sets a row's weight to 1 if it counts, and to 0 if it is masked or its label is ignored. Reads the labels.
template <class T>
void mark_rows(const job<T>& call, std::size_t first, std::size_t count, T* weights,
               row_buffer<T>* by_input) {
    using V = row_lanes<T>;
    if (call.mask) {
        call.mask.read(first, count, weights);
        each_block<T>(count,
                      [&](std::size_t i) { drop(V::load(weights + i) == V(0), V(1)).store(weights + i); });
    } else {
        each_block<T>(count, [&](std::size_t i) { V(1).store(weights + i); });
    }
    std::fill_n(weights + count, max_block_rows, T{0});

    for (const bound_input<T>& input : call.inputs) {
        T* const labels = by_input++->data;
        if (!input.labels) continue;
        input.labels.read(first, count, labels);
        const T ignored = input.labels.ignored();
        if (std::isnan(ignored)) continue;
        each_block<T>(count, [&](std::size_t i) {
            drop(V::load(labels + i) == V(ignored), V::load(weights + i)).store(weights + i);
        });
    }
}

/// Multiplies the marks of `mark_rows` by the weights, and checks the rows that are left. Afterwards every
/// label names a class, so that a row that does not count is safe to gather from.
template <class T>
void weigh_rows(const job<T>& call, std::size_t first, std::size_t count, T* weights,
                row_buffer<T>* by_input) {
    using V = row_lanes<T>;
    row_buffer<T> factors;
    const auto multiply = [&](const char* name) {
        each_block<T>(count, [&](std::size_t i) {
            const V w = V::load(weights + i);
            drop(w == V(0), w * V::load(factors.data + i)).store(weights + i);
        });
        if (const auto bad = find_bad_weight(weights, count)) {
            fail_weight(name, weights[*bad], call.name_of(first + *bad));
        }
    };
    if (call.weight) {
        call.weight.read(first, count, factors.data);
        multiply("weight");
    }

    for (const bound_input<T>& input : call.inputs) {
        T* const labels = by_input++->data;
        if (!input.labels) continue;
        const V classes(static_cast<T>(call.batch.width));
        const auto bad = find_bad<T>(count, [=](std::size_t i) {
            const V code = V::load(labels + i);
            const auto outside = (code < V(0)) | (code >= classes);
            drop(outside, code).store(labels + i);
            return outside & (V::load(weights + i) > V(0));
        });
        if (bad) {
            fail_label(input.name, input.labels.text(first + *bad), call.name_of(first + *bad),
                       call.batch.width);
        }
        if (call.class_weight) {
            call.class_weight.pick(labels, count, factors.data);
            multiply("weight times class_weight");
        }
    }
}

}  // namespace xloss::detail
