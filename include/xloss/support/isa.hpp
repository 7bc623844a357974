#pragma once

// A linker keeps one copy of each inline function, whatever flags it was compiled with. So all code that
// reaches the lanes lies in the inline namespace XLOSS_ISA, such as `isa_avx2_fma_f16c`, whose name spells
// each feature that changes that code. Types that pass between translation units stay outside it.

#if defined(__ARM_FEATURE_SVE2)
#define XLOSS_ISA_VECTORS sve2
#elif defined(__ARM_FEATURE_SVE)
#define XLOSS_ISA_VECTORS sve
#elif defined(__aarch64__)
#define XLOSS_ISA_VECTORS neon
#elif defined(__AVX512BW__) && defined(__AVX512CD__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define XLOSS_ISA_VECTORS avx512
#elif defined(__AVX512F__)
#define XLOSS_ISA_VECTORS avx512f
#elif defined(__AVX2__)
#define XLOSS_ISA_VECTORS avx2
#elif defined(__AVX__)
#define XLOSS_ISA_VECTORS avx
#elif defined(__SSE4_2__)
#define XLOSS_ISA_VECTORS sse4_2
#elif defined(__SSE4_1__)
#define XLOSS_ISA_VECTORS sse4_1
#elif defined(__SSSE3__)
#define XLOSS_ISA_VECTORS ssse3
#elif defined(__SSE3__)
#define XLOSS_ISA_VECTORS sse3
#elif defined(__SSE2__)
#define XLOSS_ISA_VECTORS sse2
#else
#define XLOSS_ISA_VECTORS portable
#endif

#if defined(__FMA__)
#define XLOSS_ISA_FMA _fma
#elif defined(__FMA4__)
#define XLOSS_ISA_FMA _fma4
#else
#define XLOSS_ISA_FMA
#endif

#if defined(__F16C__)
#define XLOSS_ISA_F16C _f16c
#else
#define XLOSS_ISA_F16C
#endif

#define XLOSS_ISA_PASTE(vectors, fma, f16c) isa_##vectors##fma##f16c
#define XLOSS_ISA_JOIN(vectors, fma, f16c) XLOSS_ISA_PASTE(vectors, fma, f16c)
#define XLOSS_ISA_NAME XLOSS_ISA_JOIN(XLOSS_ISA_VECTORS, XLOSS_ISA_FMA, XLOSS_ISA_F16C)

/// Written as in `namespace xloss::detail::XLOSS_ISA {`.
#define XLOSS_ISA inline XLOSS_ISA_NAME

#define XLOSS_ISA_QUOTE(vectors, fma, f16c) #vectors #fma #f16c
#define XLOSS_ISA_TEXT(vectors, fma, f16c) XLOSS_ISA_QUOTE(vectors, fma, f16c)

/// Gives a function outside XLOSS_ISA a symbol for each instruction set. It is for those that use
/// floating-point or vector registers, and belong to types that units share.
#if defined(__NVCC__)  // it warns of a tag on a template
#define XLOSS_PER_ISA
#else
#define XLOSS_PER_ISA [[gnu::abi_tag(XLOSS_ISA_TEXT(XLOSS_ISA_VECTORS, XLOSS_ISA_FMA, XLOSS_ISA_F16C))]]
#endif

namespace xloss {

// The tag carries the name on to a program's own variables that hold a loss, and functions that return one.
inline namespace XLOSS_ISA_NAME __attribute__((abi_tag)) {}

}  // namespace xloss
