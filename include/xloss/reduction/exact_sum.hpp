#pragma once

#include <cstddef>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/simd/exact_parts.hpp>

namespace xloss::detail {

/// An `exact_accumulator` that also takes whole arrays, at vector speed.
class exact_sum : public exact_accumulator {
public:
    using exact_accumulator::add;

    template <simd::real T, class Arch = simd::default_arch>
    void add(const T* values, std::size_t count) {
        simd::exact_parts<Arch>(values, count, [this](double part) { add(part); });
    }
};

}  // namespace xloss::detail
