#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <type_traits>

#include <xloss/array/footprint.hpp>
#include <xloss/array/matrix.hpp>
#include <xloss/array/source.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Copies the elements of a layout, in row-major order, to consecutive places, or with `Back` from them.
template <std::size_t Size, bool Back>
XLOSS_PER_ISA [[gnu::noinline]] void copy_in_order(const footprint& array, void* consecutive) {
    auto* const origin = static_cast<std::byte*>(const_cast<void*>(array.origin));
    array.layout.for_each_offset(
        [=, next = static_cast<std::byte*>(consecutive)](std::ptrdiff_t offset) mutable {
            std::byte* const element = origin + offset * std::ptrdiff_t{Size};
            std::memcpy(Back ? element : next, Back ? next : element, Size);
            next += Size;
        });
}

/// An argument with its array type erased: the caller's memory, and a row-major copy if rows cannot be
/// reached in place. `T` is const for an input. The array's elements must outlive it; a view of them need
/// not.
template <class T>
class staged {
    using value_type = std::remove_const_t<T>;

public:
    /// Refers to `a`.
    template <strided_array A>
    XLOSS_PER_ISA [[gnu::noinline]] explicit staged(A& a) : footprint_{source<A>::layout_of(a)} {
        static_assert(sizeof(typename source<A>::element) == sizeof(T),
                      "element_traits must name a type of the same size");
        if (shape().count() != 0) footprint_.place(source<A>::origin(a), sizeof(T));
    }

    /// Evaluates `a`.
    template <array A>
    explicit staged(A& a) : footprint_{{source<A>::shape_of(a)}} {
        if (shape().count() == 0) return;
        source<A>::for_each(a, [next = allocate()](typename source<A>::element value) mutable {
            // By bytes, because the caller's 16-bit type need not be ours.
            std::memcpy(static_cast<void*>(next++), &value, sizeof(T));
        });
    }

    const xloss::shape& shape() const { return footprint_.layout.shape; }

    /// The caller's memory, whether or not it has been copied.
    const detail::footprint& footprint() const { return footprint_; }

    /// The array as rows, each made of the trailing `row_axes` axes; with 0, each element is a row.
    /// Copies it, an output too, unless each row is contiguous and the rows are evenly spaced.
    matrix<T> as_matrix(std::size_t row_axes) {
        const std::size_t rank = shape().rank();
        if (row_axes > rank) fail("an array of shape ", shape(), " has no row of ", row_axes, " axes");
        const std::size_t leading = rank - row_axes;
        std::size_t elements = 1;
        for (std::size_t axis = leading; axis < rank; ++axis) elements *= shape()[axis];
        const auto width = static_cast<std::ptrdiff_t>(elements);

        return footprint_.dense ? matrix<T>{origin(), width} : irregular_rows(leading, width);
    }

    /// Writes an output's copy, if it has one, back to the caller's memory.
    void commit() {
        if constexpr (!std::is_const_v<T>) {
            if (copy_) copy_in_order<sizeof(T), true>(footprint_, copy_.get());
        }
    }

private:
    T* origin() const { return static_cast<T*>(const_cast<void*>(footprint_.origin)); }

    value_type* allocate() {
        copy_.reset(new value_type[shape().count()]);
        return copy_.get();
    }

    [[gnu::noinline]] matrix<T> irregular_rows(std::size_t leading, std::ptrdiff_t width) {
        if (!copy_ && !footprint_.empty()) {
            const layout& original = footprint_.layout;
            const auto row_stride = original.merged_stride(0, leading, width);
            if (row_stride && original.merged_stride(leading, shape().rank(), 1) == 1)
                return {origin(), *row_stride};
            copy_in_order<sizeof(T), false>(footprint_, allocate());
        }
        return {copy_.get(), width};
    }

    detail::footprint footprint_;
    std::unique_ptr<value_type[]> copy_;
};

template <array A>
staged<const element_t<A>> stage_input(const A& a) {
    return staged<const element_t<A>>(a);
}

template <writable A>
staged<element_t<A>> stage_output(A&& a) {
    return staged<element_t<A>>(a);
}

}  // namespace xloss::detail
