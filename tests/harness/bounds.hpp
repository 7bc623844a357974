#pragma once

// The error bounds of docs/numerics.md. Each is a number of epsilons times a scale.

namespace harness {

struct bound {
    enum class scale {
        own,     ///< the value's magnitude; for an element of a gradient, that of its terms
        unit,    ///< the same but at least 1, and for a gradient the largest in the row
        inputs,  ///< like `unit`, but for a value at least the sum of |x| times the gradient's terms
    };

    const char* name;
    scale of;
    double value, gradient;
};

inline constexpr bound relative{"relative", bound::scale::own, 8, 8};
inline constexpr bound absolute{"absolute", bound::scale::unit, 8, 8};
inline constexpr bound focal{"focal", bound::scale::unit, 16, 16};
inline constexpr bound cancelling{"cancelling", bound::scale::inputs, 8, 8};

}  // namespace harness
