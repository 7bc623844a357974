#include <xloss/support/half.hpp>

#include <bit>
#include <cmath>
#include <type_traits>

#include "catch.hpp"

using xloss::bfloat16, xloss::float16;

namespace {

template <class Half>
constexpr int fraction_bits = std::same_as<Half, float16> ? 10 : 7;

template <class Half>
constexpr int infinity_bits = 0x8000 - (1 << fraction_bits<Half>);

/// IEEE 754's definition of a positive number, read as if the top exponent were an ordinary one.
template <class Half>
double defined_value(int bits) {
    constexpr int one = 1 << fraction_bits<Half>, bias = (1 << (14 - fraction_bits<Half>)) - 1;
    const int exponent = bits / one, fraction = bits % one;
    return std::ldexp(exponent ? one + fraction : fraction,
                      std::max(exponent, 1) - bias - fraction_bits<Half>);
}

template <class Half>
float decoded(int bits) {
    return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
}

/// Tries every number, every tie, and the nearest `T` on each side of every tie.
template <class Half, class T>
int wrongly_rounded() {
    int wrong = 0;
    const auto expect = [&](T x, int bits) {
        wrong += Half(x).bits != bits || Half(-x).bits != (bits | 0x8000);
    };
    for (int bits = 0; bits < infinity_bits<Half>; ++bits) {
        const auto tie = static_cast<T>((defined_value<Half>(bits) + defined_value<Half>(bits + 1)) / 2);
        expect(static_cast<T>(defined_value<Half>(bits)), bits);
        expect(std::nextafter(tie, T(0)), bits);
        expect(tie, bits + bits % 2);
        expect(std::nextafter(tie, T(INFINITY)), bits + 1);
    }
    expect(std::numeric_limits<T>::denorm_min(), 0);
    expect(std::numeric_limits<T>::max(), infinity_bits<Half>);
    expect(T(INFINITY), infinity_bits<Half>);
    return wrong;
}

}  // namespace

TEMPLATE_TEST_CASE("every half converts to its exact value", "[half]", float16, bfloat16) {
    using Half = TestType;
    STATIC_REQUIRE((std::is_trivial_v<Half> && sizeof(Half) == 2));
    int wrong = 0;
    for (int bits = 0; bits < 0x8000; ++bits) {
        const float plus = decoded<Half>(bits), minus = decoded<Half>(bits | 0x8000);
        if (bits > infinity_bits<Half>) {
            wrong += !std::isnan(plus) || !std::isnan(minus);
        } else {
            const double expected = bits == infinity_bits<Half> ? HUGE_VAL : defined_value<Half>(bits);
            wrong += plus != expected || minus != -expected || !std::signbit(minus);
        }
    }
    CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("a half is rounded once, to nearest even", "[half]", float16, bfloat16) {
    CHECK(wrongly_rounded<TestType, float>() == 0);
    CHECK(wrongly_rounded<TestType, double>() == 0);
}

TEMPLATE_TEST_CASE("a NaN stays one whatever its payload", "[half]", float16, bfloat16) {
    for (std::uint32_t bits : {0x7f800001u, 0x7fc00000u, 0xffffffffu}) {
        CHECK(std::isnan(float(TestType(std::bit_cast<float>(bits)))));
    }
    for (std::uint64_t bits : {0x7ff0000000000001u, 0xffffffffffffffffu}) {
        CHECK(std::isnan(float(TestType(std::bit_cast<double>(bits)))));
    }
}
