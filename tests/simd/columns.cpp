#include <xloss/simd/columns.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::bfloat16, xloss::float16, xloss::simd::lanes, xloss::simd::max_columns;

namespace {

/// Loads and stores one block. With no `margin` of sentinels it fills its allocation, for the sanitizers.
template <class V, class S>
bool round_trips(std::ptrdiff_t stride, std::size_t rows, std::size_t width, std::size_t margin) {
    const S sentinel(255.0f);
    const std::size_t reach = (rows - 1) * static_cast<std::size_t>(std::abs(stride));
    const std::size_t origin = margin + (stride < 0 ? reach : 0);
    std::vector<S> source(reach + width + 2 * margin, sentinel), target = source;
    const auto element = [&](std::size_t r, std::size_t c) -> S& {
        return (&source[origin + c])[static_cast<std::ptrdiff_t>(r) * stride];
    };
    for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t c = 0; c < width; ++c) element(r, c) = S(float(1 + (r * width + c) % 251));
    }

    V columns[max_columns + 1];
    std::fill_n(columns, max_columns + 1, V(-1));
    load_columns(&source[origin], stride, rows, width, columns);
    if (any(columns[width] != V(-1))) return false;
    for (std::size_t c = 0; c < width; ++c) {
        const auto column = unpack(columns[c]);
        for (std::size_t r = 0; r < V::size; ++r) {
            if (column[r] != (r < rows ? static_cast<typename V::value_type>(element(r, c)) : 0))
                return false;
        }
    }
    if constexpr (xloss::simd::storable<S>) {
        store_columns(columns, &target[origin], stride, rows, width);
        return source == target;
    }
    return true;
}

template <class V, class S>
void check_every_shape() {
    for (std::size_t width = 2; width <= max_columns; ++width) {
        const auto packed = static_cast<std::ptrdiff_t>(width);
        for (std::ptrdiff_t stride : {packed, packed + 1, packed + 22, -packed}) {
            bool right = true;
            for (std::size_t rows = 1; rows <= V::size; ++rows) {
                for (std::size_t margin : {0u, 17u}) right &= round_trips<V, S>(stride, rows, width, margin);
            }
            CAPTURE(width, stride, V::size);
            CHECK(right);
        }
    }
}

}  // namespace

TEMPLATE_TEST_CASE("columns transpose a block and touch nothing else", "[simd]", float, double, float16,
                   bfloat16, std::uint8_t, std::int64_t) {
    check_every_shape<lanes<float, 4>, TestType>();
    check_every_shape<lanes<double, 2>, TestType>();
}

TEST_CASE("a stride of 0 repeats one row") {
    using V = lanes<float, 4>;
    const float row[] = {0, 1, 2, 3, 4};
    for (std::size_t width = 2; width <= 5; ++width) {
        V columns[5];
        load_columns(row, 0, V::size, width, columns);
        for (std::size_t c = 0; c < width; ++c) CHECK_FALSE(any(columns[c] != V(row[c])));
    }
}

TEMPLATE_TEST_CASE("several blocks transpose at once", "[simd]", float, double) {
    using T = TestType;
    using V = lanes<T, 4>;
    constexpr std::size_t rows = 3 * V::size;
    std::mt19937_64 random(4);
    for (std::size_t width = 2; width <= max_columns; ++width) {
        alignas(V) T packed[rows * max_columns], restored[rows * max_columns]{};
        for (T& x : packed) x = std::uniform_real_distribution<T>(1, 2)(random);
        V columns[3 * max_columns];
        const auto stride = static_cast<std::ptrdiff_t>(width);
        load_columns(packed, stride, rows, width, columns);
        store_columns(columns, restored, stride, rows - 1, width);
        CAPTURE(width);
        CHECK(std::equal(packed, packed + (rows - 1) * width, restored));
        CHECK(restored[(rows - 1) * width] == 0);
    }
}
