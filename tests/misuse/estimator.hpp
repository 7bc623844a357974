#pragma once

// The prelude of estimator.cases.

#include <xloss/estimator.hpp>

#include "prelude.hpp"

// Models that lack a piece, and one that is whole.
struct nameless {};
struct only_variables {
    void variables(xl::variable_visitor& visit);
};
struct no_backward : only_variables {
    auto forward(const auto& /*batch*/, xl::context& /*context*/) const { return xl::bundle(logits = p); }
};
struct whole : no_backward {
    void backward(const auto&, const auto&, const auto&, whole&) const {}
};
struct returns_view : only_variables {
    auto forward(const auto& /*batch*/, xl::context& /*context*/) const {
        return xl::bundle(logits = xl::view(p.data(), {1, 1}));
    }
};

template <class Element>
struct returns : only_variables {
    auto forward(const auto& /*batch*/, xl::context& /*context*/) const {
        return xl::bundle(logits = xt::xtensor<Element, 2>());
    }
    void backward(const auto&, const auto&, const auto&, returns&) const {}
};

template <class Counts>
struct histogram {
    Counts counts;
    void add(const auto&, const auto&, std::size_t) {}
    void operator+=(const histogram&) {}
    double value() const { return counts[0]; }
};

inline constexpr auto class_loss = xl::sparse_categorical_crossentropy(label, logits);
extern decltype(xl::in_memory(xl::global_batch_size{1}, xl::features = y, label = classes)) data;
extern decltype(xl::in_memory(xl::global_batch_size{1}, xl::features = y)) unlabelled;
