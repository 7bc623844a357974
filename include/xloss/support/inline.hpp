#pragma once

// A kernel is hundreds of tiny functions that only run fast as one, so their inlining is forced.
// Unoptimised and sanitized builds leave it to the compiler: there it would only double the build time.

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define XLOSS_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define XLOSS_SANITIZED
#endif
#endif

#if !defined(__OPTIMIZE__) || defined(XLOSS_SANITIZED)
#define XLOSS_INLINE_LAMBDA
#else
#define XLOSS_INLINE_LAMBDA __attribute__((always_inline))
#endif

#define XLOSS_INLINE XLOSS_INLINE_LAMBDA inline

#if defined(__NVCC__)
// The functions that the host's kernels and the device's share, each with its own vector type.
#define XLOSS_PORTABLE __host__ __device__ __forceinline__
#define XLOSS_DEVICE __device__ __forceinline__
#define XLOSS_UNROLL_4
#else
#define XLOSS_PORTABLE XLOSS_INLINE
#define XLOSS_UNROLL_4 _Pragma("GCC unroll 4")
#endif
