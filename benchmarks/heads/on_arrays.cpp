// Heads on arrays, and their bare products, for time_heads.py.

#include <cstdint>
#include <xloss/linear.hpp>

#include "formulas.hpp"

namespace heads {

namespace xl = xloss;
using xl::grad;

/// As `Arrays` in contenders.py.
struct arrays {
    std::size_t groups, length, depth, classes;
    const std::int64_t* labels;
    float *hidden, *weights, *d_hidden, *d_weights, *stored;
    float scale, d_scale;

    std::size_t rows() const { return groups * length; }
};

double on_tokens(const arrays& a, auto formula) {
    const xl::shape states{a.groups, a.length, a.depth}, layer{a.classes, a.depth};
    return xl::make_loss(formula)(
        label = xl::view{a.labels, {a.groups, a.length}}, xl::ignore_label = -100,
        logits = xl::linear(xl::view{a.hidden, states}, xl::view{a.weights, layer}),
        grad(logits) = xl::linear(xl::view{a.d_hidden, states}, xl::view{a.d_weights, layer}));
}

double on_pairs(arrays& a, auto formula) {
    const xl::shape each{a.rows(), a.depth};
    return xl::make_loss(formula)(
        label = xl::diagonal, logits = xl::pairwise(xl::view{a.hidden, each}, xl::view{a.weights, each}),
        grad(logits) = xl::pairwise(xl::view{a.d_hidden, each}, xl::view{a.d_weights, each}), scale = a.scale,
        grad(scale) = a.d_scale);
}

}  // namespace heads

extern "C" {

double head_crossentropy(heads::arrays* a) {
    return on_tokens(*a, sparse_categorical_crossentropy(xloss::label, xloss::logits));
}
double head_sequences(heads::arrays* a) { return on_tokens(*a, heads::sequences); }
double head_clip(heads::arrays* a) { return on_pairs(*a, heads::clip); }
double head_siglip(heads::arrays* a) { return on_pairs(*a, heads::siglip); }

/// The three products of an unfused layer, with no loss between them.
double head_products(heads::arrays* a) {
    using matrix = xloss::detail::blas_matrix<float>;
    using library = xloss::detail::openblas;
    const matrix hidden = matrix::dense(a->hidden, a->rows(), a->depth),
                 weights = matrix::dense(a->weights, a->classes, a->depth),
                 stored = matrix::dense(a->stored, a->rows(), a->classes);
    library::multiply(hidden, weights.transposed(), stored, false);
    library::multiply(stored, weights, matrix::dense(a->d_hidden, a->rows(), a->depth), false);
    library::multiply(stored.transposed(), hidden, matrix::dense(a->d_weights, a->classes, a->depth), false);
    return 0;
}
}
