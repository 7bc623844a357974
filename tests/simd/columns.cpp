#include <xloss/simd/columns.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::bfloat16, xloss::float16, xloss::simd::lanes, xloss::simd::max_columns;

namespace {

struct strides {
    std::ptrdiff_t row, column;
};

/// Loads and stores some rows. With no `margin` of sentinels they fill their allocation, for the sanitizers.
template <class V, class S>
bool round_trips(strides step, std::size_t rows, std::size_t width, std::size_t margin) {
    using T = typename V::value_type;
    const S sentinel(255.0f);
    const std::size_t reach = (rows - 1) * static_cast<std::size_t>(std::abs(step.row));
    const std::size_t origin = margin + (step.row < 0 ? reach : 0);
    const std::size_t length = (width - 1) * static_cast<std::size_t>(step.column) + 1;
    std::vector<S> source(reach + length + 2 * margin, sentinel), target = source;
    const auto element = [&](std::size_t r, std::size_t c) -> S& {
        return (&source[origin])[static_cast<std::ptrdiff_t>(r) * step.row +
                                 static_cast<std::ptrdiff_t>(c) * step.column];
    };
    for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t c = 0; c < width; ++c) element(r, c) = S(float(1 + (r * width + c) % 251));
    }

    const std::size_t padded = (rows + V::size - 1) / V::size * V::size, pitch = padded + 1;
    std::vector<T> columns(width * pitch, -1);
    xloss::simd::load_columns<V>(&source[origin], step.row, step.column, rows, width, columns.data(),
                                 static_cast<std::ptrdiff_t>(pitch));
    for (std::size_t i = 0; i < columns.size(); ++i) {
        const std::size_t r = i % pitch;
        if (columns[i] != (r < rows ? static_cast<T>(element(r, i / pitch)) : r < padded ? 0 : -1))
            return false;
    }
    if constexpr (xloss::simd::storable<S>) {
        xloss::simd::store_columns<V>(columns.data(), static_cast<std::ptrdiff_t>(pitch), &target[origin],
                                      step.row, step.column, rows, width);
        return source == target;
    }
    return true;
}

template <class V, class S>
void check_every_shape() {
    for (std::size_t width = 2; width <= 2 * max_columns + 2; width += width < 18 ? 1 : 7) {
        const auto packed = static_cast<std::ptrdiff_t>(width);
        for (const strides step :
             {strides{packed, 1}, {packed + 1, 1}, {-packed, 1}, {0, 1}, {1, 3 * V::size + 1}}) {
            bool right = true;
            for (std::size_t rows = 1; rows <= 3 * V::size; rows += rows < V::size ? 1 : V::size / 2 + 1) {
                for (std::size_t margin : {0u, 17u}) right &= round_trips<V, S>(step, rows, width, margin);
            }
            CAPTURE(width, step.row, step.column, V::size);
            CHECK(right);
        }
    }
}

}  // namespace

TEMPLATE_TEST_CASE("rows move to columns and back, and nothing else is touched", "[simd]", float, double,
                   float16, bfloat16, std::uint8_t, std::int64_t) {
    check_every_shape<lanes<float, 4>, TestType>();
    check_every_shape<lanes<double, 2>, TestType>();
}
