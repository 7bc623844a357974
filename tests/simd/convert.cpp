#include <xloss/simd/convert.hpp>

#include <cstring>
#include <memory>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::bfloat16, xloss::float16, xloss::simd::lanes;

namespace {

/// Of either sign. Most fit in 32 bits, and some just fail to.
std::uint64_t near_32_bits(std::mt19937_64& random) {
    const std::uint64_t magnitude = random() >> (random() % 16 == 0 ? 31 : 33);
    return random() % 8 == 0 ? ~magnitude : magnitude;
}

template <class V, class S>
bool loads_as_casts() {
    std::mt19937_64 random(2);
    // Misaligned and at the end of its allocation, where a sanitizer sees any overrun.
    const auto buffer = std::make_unique<S[]>(V::size + 1);
    S* source = buffer.get() + 1;
    for (int round = 0; round < 20'000; ++round) {
        for (std::size_t l = 0; l < V::size; ++l) {
            const std::uint64_t bits = std::same_as<S, bool> ? random() % 2
                                       : round % 2 == 0      ? random()
                                                             : near_32_bits(random);
            std::memcpy(static_cast<void*>(source + l), &bits, sizeof(S));
        }
        const auto loaded = unpack(V::load(source));
        for (std::size_t l = 0; l < V::size; ++l) {
            if (!identical(loaded[l], static_cast<typename V::value_type>(source[l]))) return false;
        }
    }
    return true;
}

template <class V, class S>
bool stores_as_casts() {
    using T = typename V::value_type;
    std::mt19937_64 random(3);
    std::vector<T> values = edge_values<T>();
    for (int i = 0; i < 20'000; ++i) {
        // Few enough digits that many are ties for a half.
        const T coarse = std::ldexp(T(int(random() % 8192) - 4096), int(random() % 50) - 40);
        values.insert(values.end(), {any_number<T>(random), coarse, std::nextafter(coarse, T(1))});
    }
    for (std::size_t i = 0; i + V::size <= values.size(); i += V::size) {
        std::array<S, V::size + 2> target;
        target.fill(S(7.0f));
        V::load(&values[i]).store(&target[1]);
        if (target.front() != 7 || target.back() != 7) return false;
        for (std::size_t l = 0; l < V::size; ++l) {
            if (!identical<double>(target[l + 1], S(values[i + l]))) return false;
        }
    }
    return true;
}

}  // namespace

TEMPLATE_TEST_CASE("load converts as a cast does", "[simd]", float, double, float16, bfloat16, bool, char,
                   std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
                   std::int64_t, std::uint64_t) {
    CHECK(loads_as_casts<lanes<float, 2>, TestType>());
    CHECK(loads_as_casts<lanes<double, 2>, TestType>());
}

TEMPLATE_TEST_CASE("store converts as a cast does", "[simd]", float, double, float16, bfloat16) {
    CHECK(stores_as_casts<lanes<float, 2>, TestType>());
    CHECK(stores_as_casts<lanes<double, 2>, TestType>());
}
