#include <xloss/simd/rows.hpp>

#include <numeric>

#include <xloss/simd/between.hpp>
#include <xloss/simd/stream.hpp>

#include "catch.hpp"
#include "helpers.hpp"

// The loops over whole rows that all kernels share.

using namespace simd_test;
using xloss::simd::lanes, xloss::simd::max_columns;

TEMPLATE_TEST_CASE("rows are packed and put back, and no other element is touched", "[simd]", float,
                   xloss::bfloat16) {
    using S = TestType;
    using V = lanes<float, 4>;
    const S sentinel(-1.0f);
    for (std::size_t width = 1; width <= max_columns; ++width) {
        bool right = true;
        for (const std::size_t stride : {width, width + 3}) {
            for (const std::size_t rows : {std::size_t{1}, V::size - 1, V::size, 2 * V::size + 5}) {
                std::vector<S> source((rows - 1) * stride + width, sentinel), target = source;
                std::vector<float> expected((rows + V::size - 1) / V::size * V::size * width);
                for (std::size_t i = 0; i < rows * width; ++i)
                    source[i / width * stride + i % width] = S(expected[i] = static_cast<float>(1 + i % 251));

                std::vector<float> packed(expected.size(), 7);
                const auto step = static_cast<std::ptrdiff_t>(stride);
                xloss::simd::load_rows<V>(source.data(), step, rows, width, packed.data());
                xloss::simd::store_rows<V>(packed.data(), target.data(), step, rows, width);
                right &= packed == expected && target == source;
            }
        }
        CAPTURE(width);
        CHECK(right);
    }
}

TEMPLATE_TEST_CASE("a value spreads over its row, and a row adds up", "[simd]", float, double) {
    using T = TestType;
    using V = lanes<T, 4>;
    constexpr std::size_t rows = 3 * V::size;
    for (std::size_t width = 2; width <= max_columns; ++width) {
        std::vector<T> values(rows), packed(rows * width), expected(rows * width), sums(rows);
        std::iota(values.begin(), values.end(), T{1});
        for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = values[i / width];
        xloss::simd::spread_over_rows<V>(values.data(), rows, width, packed.data());
        CAPTURE(width);
        CHECK(packed == expected);

        // Each of 16 elements has a bit of its own, so a sum shows exactly which it took.
        for (std::size_t first = 0; first < width; first += 16) {
            for (std::size_t i = 0; i < packed.size(); ++i)
                packed[i] =
                    i % width - first < 16 ? expected[i] * static_cast<T>(1U << (i % width - first)) : 0;
            xloss::simd::sum_rows<V>(packed.data(), rows, width, sums.data());
            for (T& sum : sums) sum /= static_cast<T>((1U << std::min<std::size_t>(width - first, 16)) - 1);
            CHECK(sums == values);
        }
    }
}

TEMPLATE_TEST_CASE("a stream starts and ends anywhere", "[simd]", float, double) {
    using T = TestType;
    using V = lanes<T>;
    std::array<T, 5 * V::size> numbers{};
    std::iota(numbers.begin(), numbers.end(), T{1});
    for (std::size_t start = 0; start <= V::size; ++start) {
        for (std::size_t length = V::size; length <= 4 * V::size; ++length) {
            alignas(64) std::array<T, 6 * V::size> written{}, expected{};
            std::copy_n(numbers.begin(), length, expected.begin() + start);
            xloss::simd::non_temporal_writer<T> stream;
            stream.start(written.data() + start);
            for (std::size_t done = 0; done + V::size <= length; done += V::size)
                stream.push(V::load(numbers.data() + done));
            stream.finish(V::load(numbers.data() + length - V::size), length % V::size);
            xloss::simd::non_temporal_fence();
            CAPTURE(start, length);
            REQUIRE(written == expected);
        }
    }
}

TEST_CASE("a number out of range is found in any place, also beside NaN", "[simd]") {
    constexpr std::size_t size = lanes<float>::size;
    using limits = std::numeric_limits<float>;
    for (const std::size_t count : {size, size + 1, 4 * size, 9 * size + 3}) {
        for (const float filler : {-0.0f, 1.0f, limits::quiet_NaN()}) {
            std::vector<float> numbers(count, filler);
            CHECK(xloss::simd::all_between_0_and(1.0f, numbers.data(), count));
            std::size_t missed = 0;
            for (float& number : numbers) {
                for (const float bad : {-limits::min(), 1 + limits::epsilon(), limits::infinity()}) {
                    number = bad;
                    missed += xloss::simd::all_between_0_and(1.0f, numbers.data(), count) ? 1 : 0;
                }
                number = filler;
            }
            CHECK(missed == 0);
        }
    }
}
