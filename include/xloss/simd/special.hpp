#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <type_traits>

#include <xloss/simd/log.hpp>
#include <xloss/simd/polynomial.hpp>

// xsimd's trigonometric and special functions, with the same bits in every lane and at every call. Each has
// one copy, for one register, so a compiler cannot fuse its products in one place and not in another.

namespace xloss::simd::XLOSS_ISA {
namespace detail {

#if defined(__SSE2__) || defined(__aarch64__)
namespace library = xsimd;
#else
namespace library = std;
#endif

inline constexpr auto library_sin = [](auto x) { return library::sin(x); };
inline constexpr auto library_cos = [](auto x) { return library::cos(x); };
inline constexpr auto library_atan = [](auto x) { return library::atan(x); };
inline constexpr auto library_erf = [](auto x) { return library::erf(x); };
inline constexpr auto library_lgamma = [](auto x) { return library::lgamma(x); };

template <any_lanes V, const auto& Function>
[[gnu::noinline, gnu::flatten]] typename V::register_type by_library(typename V::register_type x) {
    using T = typename V::value_type;
#if defined(__AVX512F__)
    // Under g++ 12.2, xsimd 8's code for AVX-512 gives warnings, or without optimisation errors.
    using batch = xsimd::batch<T, std::conditional_t<sizeof x == 64, xsimd::avx2, typename V::arch>>;
    T numbers[V::size];
    V{x}.store(numbers);
    for (T* part = numbers; part != numbers + V::size; part += batch::size)
        Function(batch::load_unaligned(part)).store_unaligned(part);
    return V::load(numbers).reg[0];
#elif defined(__SSE2__) || defined(__aarch64__)
    return Function(xsimd::batch<T, typename V::arch>(x)).data;
#else
    for (std::size_t lane = 0; lane < V::size; ++lane) x[lane] = Function(T{x[lane]});
    return x;
#endif
}

/// `f` on each register.
template <any_lanes V>
XLOSS_INLINE V by_register(const V& x, auto f) {
    V y;
    XLOSS_UNROLL_4
    for (std::size_t i = 0; i < V::parts; ++i) y.reg[i] = f(x.reg[i]);
    return y;
}

/// xsimd picks its method by all the lanes together. So only those that are `inside` one method's range go to
/// it, and the others become a `member` of that range.
template <const auto& Function, any_lanes V>
XLOSS_INLINE V in_range(const typename V::mask& inside, const V& x, typename V::value_type member) {
    return by_register(select(inside, x, V(member)), by_library<typename V::part_type, Function>);
}

/// sin(x + `Quarters` π/2). Cody-Waite reduction by π leaves an angle whose third needs no reduction of
/// xsimd's. It leaves huge angles to xsimd, which reduces them exactly.
template <int Quarters, const auto& OfHuge, any_lanes V, class T = typename V::value_type>
XLOSS_INLINE V sine(const V& x) {
    constexpr bool single = format<T>::single;
    // The first two pieces of π are short, so their products are exact.
    constexpr T limit = single ? 0x1p12 : 0x1p20, high = T(single ? 0x1.92p1 : 0x1.921fb544p1),
                middle = T(single ? 0x1.fb4p-11 : 0x1.0b4611a6p-33),
                low = T(single ? 0x1.4442d18469899p-23 : 0x1.3198a2e037073p-68);
    const V turns = round(fma(x, V(std::numbers::inv_pi_v<T>), V(T(0.5) * Quarters))),
            n = turns - V(T(0.5) * Quarters);
    const V rest = fma(n, V(-low), fma(n, V(-middle), fma(n, V(-high), x)));
    const auto is_small = abs(x) < V(limit), is_odd = round(turns * V(T(0.5))) != turns * V(T(0.5));
    const V third = in_range<library_sin>(is_small, rest * V(T(1.0 / 3)), 0);
    const V y = larger(smaller(third * fma(third * third, V(-4), V(3)), V(1)), V(-1)),
            small = select(is_odd, -y, y);
    if (all(is_small)) [[likely]]
        return small;
    const auto is_huge = (!is_small) & (abs(x) < V(format<T>::infinity));
    return select(is_small, small,
                  select(is_huge, in_range<OfHuge>(is_huge, x, 1e7), V(std::numeric_limits<T>::quiet_NaN())));
}

}  // namespace detail

template <any_lanes V>
XLOSS_INLINE V sin(const V& x) {
    return detail::sine<0, detail::library_sin>(x);
}

template <any_lanes V>
XLOSS_INLINE V cos(const V& x) {
    return detail::sine<1, detail::library_cos>(x);
}

template <any_lanes V>
XLOSS_INLINE V atan(const V& x) {
    return detail::by_register(x, detail::by_library<typename V::part_type, detail::library_atan>);
}

template <any_lanes V>
XLOSS_INLINE V erf(const V& x) {
    // It is ±1 beyond 6, where xsimd's may be NaN. xsimd would also convert a NaN to an integer.
    const auto is_inside = abs(x) < V(6);
    const V outside = select(abs(x) >= V(6), copysign(V(1), x), x);
    return select(is_inside, detail::in_range<detail::library_erf>(is_inside, x, 0), outside);
}

/// log |Γ(x)|. A negative x goes through Euler's reflection formula here, since xsimd would take a step for
/// each unit of it.
template <any_lanes V, class T = typename V::value_type>
XLOSS_INLINE V lgamma(const V& x) {
    const V infinity(detail::format<T>::infinity), pi(std::numbers::pi_v<T>),
        tiny(std::numeric_limits<T>::epsilon());
    // In xsimd 8 a float near 1 spoils the other lanes, and Γ(x) is Γ(x + 1) / x.
    const auto is_near_1 = (V(T(0.75)) <= abs(x)) & (abs(x) < V(T(1.25)));
    V y = detail::in_range<detail::library_lgamma>(abs(x) < infinity, abs(x) + keep(is_near_1, V(1)), 2);
    y = select(x == x, y - keep(is_near_1, log(abs(x))), x);  // NOLINT(misc-redundant-expression): not NaN
    if (any((x < tiny) | (x == infinity))) [[unlikely]] {
        const V sine = abs(sin(pi * (x - round(x))));
        y = select(x < V(0), select(sine > V(0), -log(sine * abs(x) / pi) - y, infinity), y);
        y = select(abs(x) < tiny, -log(abs(x)), select(x == infinity, x, y));
    }
    return y;
}

}  // namespace xloss::simd::XLOSS_ISA
