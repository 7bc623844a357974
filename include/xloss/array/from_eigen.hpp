#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/support/inline.hpp>

// Declared rather than included, so that xloss does not depend on Eigen.
namespace Eigen {
template <class>
class PlainObjectBase;
template <class, int>
class MapBase;
template <class>
class Transpose;
template <class>
class ArrayWrapper;
template <class>
class MatrixWrapper;
template <class, int>
class Diagonal;
template <class, class, class>
class IndexedView;

namespace internal {
template <class>
struct evaluator;
}  // namespace internal
}  // namespace Eigen

namespace xloss::detail {

/// A dense Eigen expression.
template <class A>
concept eigen_dense = requires(const typename A::PlainObject& plain) {
    typename A::Scalar;
    A::IsVectorAtCompileTime;
    plain.rowStride();
};

enum class eigen_flag : unsigned { linear_access = 0x10, lvalue = 0x20, direct_access = 0x40 };

template <class A>
constexpr bool has_flag(eigen_flag flag) {
    return (static_cast<unsigned>(A::Flags) & static_cast<unsigned>(flag)) != 0;
}

template <class Derived>
void as_plain_object(const Eigen::PlainObjectBase<Derived>&);

/// Selects `address_in(tag, a, row, column)`, the address from which Eigen's evaluator reads a coefficient.
/// The direct-access flag does not make `data()` and the strides right: they are wrong for the reshape of a
/// strided vector, for the diagonal of a strided map and for some indexed views. So only the expressions
/// below are trusted, and the others are evaluated.
struct eigen_tag {};

template <class A>
concept eigen_strided = eigen_dense<A> && has_flag<A>(eigen_flag::direct_access) && requires(A& a) {
    address_in(eigen_tag{}, a, 0, 0);
};

template <class A>
auto address_in(eigen_tag /*tag*/, const Eigen::PlainObjectBase<A>& a, std::ptrdiff_t row,
                std::ptrdiff_t column) {
    return a.data() + row * a.rowStride() + column * a.colStride();
}

/// Maps, references, blocks and reshapes.
template <class A>
auto address_in(eigen_tag /*tag*/, const Eigen::MapBase<A, 0>& a, std::ptrdiff_t row, std::ptrdiff_t column) {
    if constexpr (has_flag<Eigen::internal::evaluator<A>>(eigen_flag::linear_access)) {
        return a.data() +
               (A::IsRowMajor != 0 ? row * a.cols() + column : column * a.rows() + row) * a.innerStride();
    } else {
        return a.data() + row * a.rowStride() + column * a.colStride();
    }
}

template <eigen_strided A>
auto address_in(eigen_tag tag, const Eigen::Transpose<A>& a, std::ptrdiff_t row, std::ptrdiff_t column) {
    return address_in(tag, a.nestedExpression(), column, row);
}

template <eigen_strided A>
auto address_in(eigen_tag tag, const Eigen::ArrayWrapper<A>& a, std::ptrdiff_t row, std::ptrdiff_t column) {
    return address_in(tag, a.nestedExpression(), row, column);
}

template <eigen_strided A>
auto address_in(eigen_tag tag, const Eigen::MatrixWrapper<A>& a, std::ptrdiff_t row, std::ptrdiff_t column) {
    return address_in(tag, a.nestedExpression(), row, column);
}

template <eigen_strided A, int Index>
auto address_in(eigen_tag tag, const Eigen::Diagonal<A, Index>& a, std::ptrdiff_t row,
                std::ptrdiff_t /*column*/) {
    const std::ptrdiff_t above = a.index();
    return address_in(tag, a.nestedExpression(), above < 0 ? row - above : row,
                      above < 0 ? row : row + above);
}

/// It has the direct-access flag only if its indices are evenly spaced.
template <eigen_strided A, class Rows, class Columns>
auto address_in(eigen_tag tag, const Eigen::IndexedView<A, Rows, Columns>& a, std::ptrdiff_t row,
                std::ptrdiff_t column) {
    return address_in(tag, a.nestedExpression(), a.rowIndices()[row], a.colIndices()[column]);
}

/// An expression that is known by a base class, such as a function's `const MatrixBase<Derived>&`.
template <class A, class Derived = std::remove_cvref_t<decltype(std::declval<A&>().derived())>>
requires(!std::is_base_of_v<Derived, A> && eigen_strided<Derived>) auto address_in(eigen_tag tag, const A& a,
                                                                                   std::ptrdiff_t row,
                                                                                   std::ptrdiff_t column) {
    return address_in(tag, a.derived(), row, column);
}

template <eigen_strided A>
struct source<A> {
    using element = std::conditional_t<!std::is_const_v<A> && has_flag<A>(eigen_flag::lvalue),
                                       typename A::Scalar, const typename A::Scalar>;
    static constexpr bool borrowed = !requires(A & a) { detail::as_plain_object(a); };

    static element* origin(A& a) { return const_cast<element*>(address_in(eigen_tag{}, a, 0, 0)); }

    static layout layout_of(A& a) {
        layout result;
        const auto add_axis = [&](std::ptrdiff_t n, std::ptrdiff_t row,
                                  std::ptrdiff_t column) XLOSS_INLINE_LAMBDA {
            const bool has_step = n > 1 && a.size() != 0;
            result.push_back(n, has_step ? address_in(eigen_tag{}, a, row, column) - origin(a) : 0);
        };
        if constexpr (A::RowsAtCompileTime != 1) add_axis(a.rows(), 1, 0);
        if constexpr (A::RowsAtCompileTime == 1 || A::ColsAtCompileTime != 1) add_axis(a.cols(), 0, 1);
        return result;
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
        const typename A::PlainObject plain = a;  // a product has no coefficients until it is evaluated
        for (decltype(a.rows()) row = 0; row < a.rows(); ++row) {
            for (decltype(a.cols()) column = 0; column < a.cols(); ++column) visit(plain(row, column));
        }
    }
};

}  // namespace xloss::detail
