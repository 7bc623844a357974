#pragma once

#include <cstddef>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/simd/exact_parts.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Adds a whole array to `sum`, at vector speed.
template <simd::real T, class Arch = simd::default_arch>
void add_exactly(exact_accumulator& sum, const T* values, std::size_t count) {
    simd::exact_parts<Arch>(values, count, [&sum](double part) { sum.add(part); });
}

}  // namespace xloss::detail::XLOSS_ISA
