#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include <xloss/xloss.hpp>

// A batch of packed groups with an input of every kind, for the tests of formulas that span rows.

namespace axes_test {

namespace xl = xloss;
using xl::add_grad, xl::grad, xl::kind, xl::label, xl::logits, xl::mask, xl::offsets, xl::weight;
using xl::strategy::mirrored;
using namespace xl::reduction;

inline constexpr xl::input<"of_row", kind::row> of_row;
inline constexpr xl::input<"of_group", kind::group> of_group;
inline constexpr xl::input<"of_column", kind::column> of_column;
inline constexpr xl::input<"of_call", kind::scalar> of_call;

template <class T>
bool have_same_bits(const std::vector<T>& a, const std::vector<T>& b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

/// The real inputs of a batch, or their gradients.
template <class T>
struct real_inputs {
    std::vector<T> elements, rows, groups, columns, scalar;

    static constexpr std::array each{&real_inputs::elements, &real_inputs::rows, &real_inputs::groups,
                                     &real_inputs::columns, &real_inputs::scalar};

    /// Whether those that belong to examples have the same bits. A split deals them out, and adds up the
    /// others.
    bool has_examples_of(const real_inputs& other) const {
        return have_same_bits(elements, other.elements) && have_same_bits(rows, other.rows) &&
               have_same_bits(groups, other.groups);
    }
    bool operator==(const real_inputs& other) const {
        return has_examples_of(other) && have_same_bits(columns, other.columns) &&
               have_same_bits(scalar, other.scalar);
    }
};

template <class T>
struct packed_batch {
    std::size_t width;
    bool weighs_groups;
    std::vector<std::size_t> starts{0};
    real_inputs<T> values;
    std::vector<T> weights;
    std::vector<int> labels, live;
    bool is_column_major = false;

    /// If it is `masked`, its second group and a quarter of the other rows are dead, and hold NaN and bad
    /// labels. A quarter of its weights are then 0. The last row always counts.
    packed_batch(const std::vector<std::size_t>& lengths, std::size_t columns, bool per_group, bool masked,
                 unsigned seed)
        : width(columns), weighs_groups(per_group) {
        std::mt19937 random(seed);
        const auto draw = [&](std::vector<T>& to, std::size_t count, bool is_live) {
            for (std::size_t i = 0; i < count; ++i) {
                to.push_back(is_live ? static_cast<T>(static_cast<double>(random()) * 0x1p-30 - 2)
                                     : std::numeric_limits<T>::quiet_NaN());
            }
        };
        const auto weigh = [&] { weights.push_back(masked ? static_cast<T>(random() % 4) / 2 : 1); };
        for (std::size_t g = 0; g < lengths.size(); ++g) {
            bool any_live = false;
            for (std::size_t i = 0; i < lengths[g]; ++i) {
                const bool is_last = g + 1 == lengths.size() && i + 1 == lengths[g];
                const bool is_live = !masked || is_last || (g != 1 && random() % 4 != 0);
                any_live |= is_live;
                live.push_back(is_live);
                labels.push_back(is_live ? static_cast<int>(random() % width) : -7);
                draw(values.elements, width, is_live);
                draw(values.rows, 1, is_live);
                if (!per_group) weigh();
            }
            starts.push_back(live.size());
            draw(values.groups, 1, any_live);
            if (per_group) weigh();
        }
        draw(values.columns, width, true);
        draw(values.scalar, 1, true);
        if (!weights.empty()) weights.back() = 1;
    }

    std::size_t rows() const { return live.size(); }
    std::size_t groups() const { return starts.size() - 1; }

    /// The part of `all` that belongs to the groups [first, end).
    real_inputs<T> part_of(const real_inputs<T>& all, std::size_t first, std::size_t end) const {
        return {cut(all.elements, starts[first] * width, starts[end] * width),
                cut(all.rows, starts[first], starts[end]), cut(all.groups, first, end), all.columns,
                all.scalar};
    }

    packed_batch part(std::size_t first, std::size_t end) const {
        packed_batch result = *this;
        result.values = part_of(values, first, end);
        result.weights = weighs_groups ? cut(weights, first, end) : cut(weights, starts[first], starts[end]);
        result.labels = cut(labels, starts[first], starts[end]);
        result.live = cut(live, starts[first], starts[end]);
        result.starts = cut(starts, first, end + 1);
        for (std::size_t& start : result.starts) start -= starts[first];
        return result;
    }

    xl::view<T> matrix(std::vector<T>& elements) const {
        if (is_column_major) return {elements.data(), {rows(), width}, {1, rows()}};
        return {elements.data(), {rows(), width}};
    }

    /// `f(first..., arguments)`, for a loss or for what `loss.count` passes its function.
    auto pass_to(const auto& f, auto&&... first) {
        return f(first..., logits = matrix(values.elements), of_row = values.rows, of_group = values.groups,
                 of_column = values.columns, of_call = values.scalar[0], label = labels, offsets = starts,
                 mask = live, weight = weights);
    }

    /// The same with every gradient. They may be `values` itself.
    auto differentiate(const auto& loss, auto&& where, real_inputs<T>& gradients) {
        return pass_to(loss, where, grad(logits) = matrix(gradients.elements), grad(of_row) = gradients.rows,
                       grad(of_group) = gradients.groups, grad(of_column) = gradients.columns,
                       grad(of_call) = gradients.scalar[0]);
    }

private:
    template <class Element>
    static std::vector<Element> cut(const std::vector<Element>& all, std::size_t first, std::size_t end) {
        return {all.data() + first, all.data() + end};
    }
};

}  // namespace axes_test
