#pragma once

#include <algorithm>
#include <type_traits>

#include <xloss/simd/target.hpp>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// Run-time dispatch: a build helper compiles one source file once for each variant, and `dispatch` picks.
// The variants' flags are in scripts/packaging/variants.txt; `best_variant` must test each of them.

namespace xloss {

/// A build of a dispatched file. `baseline` has the program's own flags, and is the only one but on x86-64.
enum class variant { baseline, avx2, avx512 };

/// The variant that is being compiled.
#if defined(XLOSS_VARIANT)
constexpr variant this_variant = variant::XLOSS_VARIANT;
#else
constexpr variant this_variant = variant::baseline;
#endif

}  // namespace xloss

namespace xloss::XLOSS_ISA {

/// The best variant that both the processor and the operating system support.
inline variant best_variant() {
#if defined(__x86_64__)
    static const variant best = [] {
        // xsimd 8 asks neither for F16C and AVX-512VL, nor whether the system saves the wide registers. The
        // compiler's own test does the last.
        const auto has = xsimd::available_architectures();
        unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
        const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
        __builtin_cpu_init();
        if (!(has.fma3_avx2 && f16c && __builtin_cpu_supports("avx"))) return variant::baseline;
        const bool avx512 = has.avx512f && has.avx512cd && has.avx512dq && has.avx512bw;
        return avx512 && __builtin_cpu_supports("avx512vl") ? variant::avx512 : variant::avx2;
    }();
    return best;
#else
    return variant::baseline;
#endif
}

/// Returns `f(v)`, where `v` is the best variant up to `most` as a constant:
/// `dispatch([&](auto v) { return step<v>(batch); })`. Variants differ in their last bits, so processes that
/// must agree pass a `most` that all of them support.
template <class F>
decltype(auto) dispatch(F&& f, [[maybe_unused]] variant most = variant::avx512) {
#if defined(__x86_64__)
    const variant chosen = std::min(most, best_variant());
    if (chosen == variant::avx512) return f(std::integral_constant<variant, variant::avx512>{});
    if (chosen == variant::avx2) return f(std::integral_constant<variant, variant::avx2>{});
#endif
    return f(std::integral_constant<variant, variant::baseline>{});
}

}  // namespace xloss::XLOSS_ISA
