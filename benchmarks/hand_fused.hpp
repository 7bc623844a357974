#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <xloss/simd/simd.hpp>

// The yardstick: value and gradient of three losses, fused by hand for float rows whose width is a multiple
// of the lanes. They use the library's own xsimd wrappers and exponential and work on blocks of rows as it
// does, but have no checks, weights or masks, ignore infinities, and add the rows up in plain floats.

namespace hand_fused {

using narrow = xloss::simd::lanes<float>;
using wide = xloss::simd::lanes<float, 4>;
constexpr std::size_t lanes = narrow::size;

struct problem {
    std::size_t rows, width;  ///< both multiples of `lanes`
    const float* truth;
    const float* scores;
    const std::int64_t* labels;
    float* gradient;
};

inline constexpr auto plus = [](narrow a, narrow b) XLOSS_INLINE_LAMBDA { return a + b; };
inline constexpr auto most = [](narrow a, narrow b) XLOSS_INLINE_LAMBDA { return larger(a, b); };

/// Calls `step(V{}, column)` along a row, with `wide` while it fits.
XLOSS_INLINE void along(std::size_t width, auto step) {
    std::size_t column = 0;
    for (; column + wide::size <= width; column += wide::size) step(wide(0), column);
    for (; column < width; column += lanes) step(narrow(0), column);
}

/// A running total of both vector types.
template <class Combine>
struct total {
    XLOSS_INLINE total(float start, Combine how) : many(start), few(start), combine(how) {}

    template <class Step>
    XLOSS_INLINE void update(wide /*type*/, Step step) {
        many = step(many);
    }
    template <class Step>
    XLOSS_INLINE void update(narrow /*type*/, Step step) {
        few = step(few);
    }
    XLOSS_INLINE narrow result() const { return combine(fold_parts(many, combine), few); }

    wide many;
    narrow few;
    Combine combine;
};

inline double mean_of(narrow sums, std::size_t rows) {
    float parts[lanes];
    sums.store(parts);
    double sum = 0;
    for (const float part : parts) sum += part;
    return sum / static_cast<double>(rows);
}

inline double mean_squared_error(const problem p) {
    const float scale = 2.0f / static_cast<float>(p.rows * p.width);
    narrow sums(0);
    for (std::size_t first = 0; first < p.rows * p.width; first += p.width) {
        total squares(0, plus);
        along(p.width, [&]<class V>(V type, std::size_t column) XLOSS_INLINE_LAMBDA {
            const V e = V::load(p.scores + first + column) - V::load(p.truth + first + column);
            squares.update(type, [&](V sum) XLOSS_INLINE_LAMBDA { return fma(e, e, sum); });
            (e * V(scale)).store(p.gradient + first + column);
        });
        sums = sums + squares.result();
    }
    return mean_of(sums, p.rows * p.width);
}

/// As many rows as stay in the first-level cache between passes.
inline std::size_t block_rows(const problem& p) { return p.width * lanes <= 2048 ? lanes : 1; }

inline double relative_mean_squared_error(const problem p, float epsilon) {
    const std::size_t block = block_rows(p);
    const narrow width(static_cast<float>(p.width)), scale(2.0f / static_cast<float>(p.rows * p.width));
    narrow sums(0), errors[lanes]{}, norms[lanes]{};
    for (std::size_t row = 0; row < p.rows; row += block) {
        for (std::size_t r = 0; r < block; ++r) {
            const std::size_t first = (row + r) * p.width;
            total error(0, plus), norm(0, plus);
            along(p.width, [&]<class V>(V type, std::size_t column) XLOSS_INLINE_LAMBDA {
                const V t = V::load(p.truth + first + column), e = V::load(p.scores + first + column) - t;
                error.update(type, [&](V sum) XLOSS_INLINE_LAMBDA { return fma(e, e, sum); });
                norm.update(type, [&](V sum) XLOSS_INLINE_LAMBDA { return fma(t, t, sum); });
            });
            errors[r] = error.result();
            norms[r] = norm.result();
        }
        const narrow inverse = narrow(1) / (fold_rows(norms, plus) / width + narrow(epsilon));
        sums = fma(fold_rows(errors, plus), inverse, sums);
        float factors[lanes];
        (inverse * scale).store(factors);
        for (std::size_t r = 0; r < block; ++r) {
            const std::size_t first = (row + r) * p.width;
            const float factor = factors[r];
            along(p.width, [&]<class V>(V /*type*/, std::size_t column) XLOSS_INLINE_LAMBDA {
                const V e = V::load(p.scores + first + column) - V::load(p.truth + first + column);
                (e * V(factor)).store(p.gradient + first + column);
            });
        }
    }
    return mean_of(sums, p.rows * p.width);
}

inline double sparse_crossentropy(const problem p) {
    const std::size_t block = block_rows(p);
    const float scale = 1.0f / static_cast<float>(p.rows);
    const xloss::simd::scratch<float> storage(block * p.width);
    float* const terms = storage.data();
    narrow sums(0), partial[lanes]{};
    for (std::size_t row = 0; row < p.rows; row += block) {
        const float* const scores = p.scores + row * p.width;
        float tops[lanes], factors[lanes], picked[lanes]{};
        for (std::size_t r = 0; r < block; ++r) {
            total top(-std::numeric_limits<float>::infinity(), most);
            along(p.width, [&]<class V>(V type, std::size_t column) XLOSS_INLINE_LAMBDA {
                top.update(type, [&](V so_far) XLOSS_INLINE_LAMBDA {
                    return larger(V::load(scores + r * p.width + column), so_far);
                });
            });
            partial[r] = top.result();
            picked[r] = scores[r * p.width + static_cast<std::size_t>(p.labels[row + r])];
        }
        const narrow highest = fold_rows(partial, most);
        highest.store(tops);
        for (std::size_t r = 0; r < block; ++r) {
            const float top = tops[r];
            total sum(0, plus);
            along(p.width, [&]<class V>(V type, std::size_t column) XLOSS_INLINE_LAMBDA {
                const V term = exp_nonpositive(V::load(scores + r * p.width + column) - V(top));
                term.store(terms + r * p.width + column);
                sum.update(type, [&](V so_far) XLOSS_INLINE_LAMBDA { return so_far + term; });
            });
            partial[r] = sum.result();
        }
        const narrow denominators = fold_rows(partial, plus);
        const auto in_block = narrow::iota() < narrow(static_cast<float>(block));
        sums = sums + keep(in_block, (highest - narrow::load(picked)) + log(denominators));
        (narrow(scale) / denominators).store(factors);
        for (std::size_t r = 0; r < block; ++r) {
            float* const gradient = p.gradient + (row + r) * p.width;
            const float factor = factors[r];
            along(p.width, [&]<class V>(V /*type*/, std::size_t column) XLOSS_INLINE_LAMBDA {
                (V::load(terms + r * p.width + column) * V(factor)).store(gradient + column);
            });
            gradient[p.labels[row + r]] -= scale;
        }
    }
    return mean_of(sums, p.rows);
}

}  // namespace hand_fused
