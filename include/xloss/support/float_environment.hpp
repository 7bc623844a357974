#pragma once

#include <cfenv>
#include <cstdint>

#include <xloss/support/inline.hpp>
#include <xloss/support/isa.hpp>

// A kernel computes both sides of a branch and the lanes past a row's end, so valid input raises every kind
// of floating-point exception. Its exp, its exact sum and its bits also depend on rounding to nearest, and on
// subnormals. So it runs in IEEE 754's default environment, whatever the caller's is.

namespace xloss::detail {

/// Sets the default environment, and restores the caller's modes and flags when it ends. The functions of
/// <cfenv> would take a large part of a small call, so x86-64 and Arm reach their registers directly.
///
/// A compiler may move arithmetic across a change of environment, but not calls or uses of memory. So put one
/// first in a function that is not inlined, and return a number that it computes itself through `result`.
class default_environment {
public:
    default_environment(const default_environment&) = delete;
    default_environment& operator=(const default_environment&) = delete;

    XLOSS_PER_ISA XLOSS_INLINE double result(double value) const {
        asm volatile("" : "+m"(value));
        return value;
    }

#if defined(__x86_64__)
    XLOSS_INLINE default_environment() {
        constexpr std::uint32_t flags = 0x3f, all_masked = 0x1f80;
        asm volatile("stmxcsr %0" : "=m"(mxcsr_) : : "memory");
        if ((mxcsr_ & ~flags) != all_masked) set(all_masked | (mxcsr_ & flags));
    }
    XLOSS_INLINE ~default_environment() { set(mxcsr_); }

private:
    static XLOSS_INLINE void set(std::uint32_t mxcsr) {
        asm volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory");
    }

    std::uint32_t mxcsr_;
#elif defined(__aarch64__)
    XLOSS_INLINE default_environment() {
        asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(fpcr_), "=r"(fpsr_) : : "memory");
        if (fpcr_ != 0) asm volatile("msr fpcr, xzr" : : : "memory");
    }
    XLOSS_INLINE ~default_environment() {
        asm volatile("msr fpsr, %0" : : "r"(fpsr_) : "memory");
        if (fpcr_ != 0) asm volatile("msr fpcr, %0" : : "r"(fpcr_) : "memory");
    }

private:
    std::uint64_t fpcr_, fpsr_;
#else
    default_environment() {
        std::fegetenv(&saved_);
        std::fesetenv(FE_DFL_ENV);
    }
    ~default_environment() { std::fesetenv(&saved_); }

private:
    std::fenv_t saved_;
#endif
};

}  // namespace xloss::detail
