#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>

#include <xloss/array/footprint.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/strided_rows.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/inline.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// An array with its types erased: the caller's memory, or a row-major copy of an array that is
/// evaluated. The array's elements must outlive it; a view of them need not.
class staged_bytes {
public:
    /// Refers to the elements at `origin`.
    XLOSS_PER_ISA staged_bytes(const void* origin, const layout& where, std::size_t element_size)
        : footprint_{where, nullptr, static_cast<std::ptrdiff_t>(element_size)} {
        if (shape().count() != 0) footprint_.place(origin);
    }

    /// Has a shape, and no memory.
    XLOSS_PER_ISA staged_bytes(const xloss::shape& lengths, std::size_t element_size)
        : footprint_{row_major(lengths), nullptr, static_cast<std::ptrdiff_t>(element_size)} {}

    /// Refers to `a`.
    template <strided_array A>
    XLOSS_PER_ISA [[gnu::noinline]] explicit staged_bytes(A& a)
        : footprint_{source<A>::layout_of(a), nullptr, sizeof(element_t<A>)} {
        static_assert(sizeof(typename source<A>::element) == sizeof(element_t<A>),
                      "element_traits must name a type of the same size");
        if (shape().count() != 0) footprint_.place(source<A>::origin(a));
    }

    /// Evaluates `a`.
    template <array A>
    explicit staged_bytes(A& a)
        : footprint_{row_major(source<A>::shape_of(a)), nullptr, sizeof(element_t<A>)} {
        if (shape().count() == 0) return;
        source<A>::for_each(a, [next = allocate()](typename source<A>::element value) mutable {
            std::memcpy(next, &value, sizeof value);
            next += sizeof value;
        });
    }

    const xloss::shape& shape() const { return footprint_.layout.shape; }

    /// The caller's memory, whether or not it has been copied.
    const detail::footprint& footprint() const { return footprint_; }

    /// The array as rows of `width` elements, which lie along the axes `columns`.
    XLOSS_PER_ISA XLOSS_INLINE strided_rows as_rows(axis_set columns, std::size_t width,
                                                    fastest order = fastest::last) const {
        const layout& where = footprint_.layout;
        void* const data = footprint_.empty() ? copy_.get() : const_cast<void*>(footprint_.origin);
        strided_rows rows{
            {static_cast<std::ptrdiff_t>(width)}, data, footprint_.element_size, &where, {}, width};
        const bool are_trailing = (~columns & (~columns + 1)) == 0;
        if (!(footprint_.dense && are_trailing && order == fastest::last) && data != nullptr)
            merge_axes(rows, columns, order);
        return rows;
    }

protected:
    std::byte* allocate() {
        const auto size = static_cast<std::size_t>(footprint_.element_size);
        if (shape().count() > PTRDIFF_MAX / size) throw std::bad_array_new_length();
        copy_.reset(new std::byte[shape().count() * size]);
        return copy_.get();
    }

    std::byte* copy() const { return copy_.get(); }

private:
    [[gnu::noinline]] static void merge_axes(strided_rows& rows, axis_set columns, fastest order) {
        static_cast<merged_axes&>(rows) = rows.where->merge(~columns, rows.stride, order);
        rows.columns = rows.where->merge(columns, 1);
    }

    detail::footprint footprint_;
    std::unique_ptr<std::byte[]> copy_;
};

/// The same with its element type, which is const for an input.
template <class T>
struct staged : staged_bytes {
    using staged_bytes::staged_bytes;

    /// The array as rows, each made of the trailing `row_axes` axes; with 0, each element is a row. They are
    /// those of a row-major copy unless they are contiguous and evenly spaced. An output is copied too.
    matrix<T> as_matrix(std::size_t row_axes) {
        if (row_axes > shape().rank())
            fail("an array of shape ", shape(), " has no row of ", row_axes, " axes");
        const std::size_t leading = shape().rank() - row_axes;
        std::size_t width = 1;
        for (std::size_t axis = leading; axis < shape().rank(); ++axis) width *= shape()[axis];
        if (copy() == nullptr) {
            const strided_rows rows = as_rows(axes_from(leading), width);
            if (rows.is_matrix()) return {static_cast<T*>(rows.data), rows.stride};
            along_last_axis().pack(0, shape().count() / last_length(), allocate());
        }
        return {reinterpret_cast<T*>(copy()), static_cast<std::ptrdiff_t>(width)};
    }

    /// Writes an output's copy, if it has one, back to the caller's memory.
    void commit() const {
        if (copy() != nullptr) along_last_axis().unpack(0, shape().count() / last_length(), copy());
    }

private:
    std::size_t last_length() const { return shape()[shape().rank() - 1]; }
    strided_rows along_last_axis() const { return as_rows(axes_from(shape().rank() - 1), last_length()); }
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
