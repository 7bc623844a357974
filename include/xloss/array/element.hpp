#pragma once

#include <concepts>
#include <type_traits>

#include <xloss/support/half.hpp>

// Declared rather than included: only programs that use these types pay for their headers.
namespace Eigen {
struct half;
struct bfloat16;
}  // namespace Eigen

namespace half_float {
class half;  // xtl::half_float
}  // namespace half_float

namespace xloss {

/// The type as which elements of type `T` are read and written. Specialise it for a 16-bit type of your own
/// that has the same bits as `float16` or `bfloat16`:
///
///     template <> struct xloss::element_traits<my_half> { using type = xloss::float16; };
template <class T>
struct element_traits {
    using type = T;
};

// On Arm, g++ 12 defines the macro without having the type.
#if defined(__FLT16_MANT_DIG__) && !defined(__CUDACC__) && \
    (defined(__x86_64__) || defined(__clang__) || __GNUC__ >= 13)
template <>
struct element_traits<_Float16> {
    using type = float16;
};
#endif

template <>
struct element_traits<half_float::half> {
    using type = float16;
};

template <>
struct element_traits<Eigen::half> {
    using type = float16;
};

template <>
struct element_traits<Eigen::bfloat16> {
    using type = bfloat16;
};

namespace detail {

template <class T>
using canonical_t = typename element_traits<std::remove_cv_t<T>>::type;

/// What an array may hold.
template <class T>
concept array_element = std::is_arithmetic_v<canonical_t<T>> || std::same_as<canonical_t<T>, float16> ||
    std::same_as<canonical_t<T>, bfloat16>;

}  // namespace detail
}  // namespace xloss
