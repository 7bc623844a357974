#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>

namespace xloss::detail {

/// A dense Eigen expression, known by its members so that Eigen need not be included.
template <class A>
concept eigen_dense = requires(const typename A::PlainObject& plain) {
    typename A::Scalar;
    A::IsVectorAtCompileTime;
    plain.rowStride();
};

inline constexpr unsigned eigen_direct_access_bit = 0x40;

template <class A>
concept eigen_strided = eigen_dense<A> &&(static_cast<unsigned>(A::Flags) & eigen_direct_access_bit) != 0;

template <eigen_strided A>
struct source<A> {
    using element = std::remove_pointer_t<decltype(std::declval<A&>().data())>;
    static constexpr bool borrowed = !std::derived_from<A, typename A::PlainObject>;

    static element* origin(A& a) { return a.data(); }

    static layout layout_of(A& a) {
        if constexpr (A::IsVectorAtCompileTime != 0) {
            return {{a.size()}, {a.innerStride()}};
        } else {
            return {{a.rows(), a.cols()}, {a.rowStride(), a.colStride()}};
        }
    }
};

template <eigen_dense A>
struct source<A> {
    using element = const typename A::Scalar;
    static constexpr bool borrowed = false;

    static shape shape_of(A& a) {
        return A::IsVectorAtCompileTime != 0 ? shape{a.size()} : shape{a.rows(), a.cols()};
    }

    static void for_each(A& a, auto visit) {
        const auto& plain = a.eval();  // a product has no coefficients until it is evaluated
        for (decltype(a.rows()) row = 0; row < a.rows(); ++row) {
            for (decltype(a.cols()) column = 0; column < a.cols(); ++column) visit(plain(row, column));
        }
    }
};

}  // namespace xloss::detail
