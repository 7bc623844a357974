#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>

#include <xloss/array/footprint.hpp>
#include <xloss/array/matrix.hpp>
#include <xloss/array/source.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Copies `count` elements of `size` bytes, whose strides count elements.
XLOSS_PER_ISA inline void copy_strided(const std::byte* from, std::ptrdiff_t from_stride, std::byte* to,
                                       std::ptrdiff_t to_stride, std::ptrdiff_t count, std::ptrdiff_t size) {
    with_constant_size(size, [&](auto bytes) {
        for (std::ptrdiff_t i = 0; i < count; ++i)
            std::memcpy(to + i * to_stride * bytes, from + i * from_stride * bytes,
                        static_cast<std::size_t>(bytes));
    });
}

/// An array with its types erased: the caller's memory, and a row-major copy if rows cannot be reached in
/// place. The array's elements must outlive it; a view of them need not.
class staged_bytes {
public:
    /// Refers to the elements at `origin`.
    XLOSS_PER_ISA staged_bytes(const void* origin, const layout& where, std::size_t element_size)
        : footprint_{where, nullptr, static_cast<std::ptrdiff_t>(element_size)} {
        if (shape().count() != 0) footprint_.place(origin);
    }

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
    explicit staged_bytes(A& a) : footprint_{{source<A>::shape_of(a)}, nullptr, sizeof(element_t<A>)} {
        if (shape().count() == 0) return;
        source<A>::for_each(a, [next = allocate()](typename source<A>::element value) mutable {
            std::memcpy(next, &value, sizeof value);
            next += sizeof value;
        });
    }

    const xloss::shape& shape() const { return footprint_.layout.shape; }

    /// The caller's memory, whether or not it has been copied.
    const detail::footprint& footprint() const { return footprint_; }

    /// The array as rows that its `leading` axes count, if each is contiguous and they are evenly spaced.
    std::optional<matrix<void>> rows_in_place(std::size_t leading) const {
        const std::ptrdiff_t width = width_after(leading);
        void* const origin = const_cast<void*>(footprint_.origin);
        if (copy_ || footprint_.empty()) return matrix<void>{copy_.get(), width};
        const auto stride = footprint_.layout.merged_stride(0, leading, width);
        if (!stride || footprint_.layout.merged_stride(leading, shape().rank(), 1) != 1) return std::nullopt;
        return matrix<void>{origin, *stride};
    }

    /// The same, from a copy if they are not. An output is copied too.
    matrix<void> rows_or_copy(std::size_t leading) {
        if (footprint_.dense) return {const_cast<void*>(footprint_.origin), width_after(leading)};
        return irregular_rows(leading);
    }

    /// Writes an output's copy, if it has one, back to the caller's memory.
    void commit() const {
        if (copy_) copy_in_order(copy_.get(), true);
    }

private:
    [[gnu::noinline]] matrix<void> irregular_rows(std::size_t leading) {
        if (const auto found = rows_in_place(leading)) return *found;
        copy_in_order(allocate(), false);
        return {copy_.get(), width_after(leading)};
    }

    std::ptrdiff_t width_after(std::size_t leading) const {
        std::size_t width = 1;
        for (std::size_t axis = leading; axis < shape().rank(); ++axis) width *= shape()[axis];
        return static_cast<std::ptrdiff_t>(width);
    }

    std::byte* allocate() {
        const auto size = static_cast<std::size_t>(footprint_.element_size);
        if (shape().count() > PTRDIFF_MAX / size) throw std::bad_array_new_length();
        copy_.reset(new std::byte[shape().count() * size]);
        return copy_.get();
    }

    /// Copies the elements, in row-major order, to consecutive places, or `back` from them.
    XLOSS_PER_ISA [[gnu::noinline]] void copy_in_order(std::byte* next, bool back) const {
        auto* const origin = static_cast<std::byte*>(const_cast<void*>(footprint_.origin));
        const std::ptrdiff_t size = footprint_.element_size;
        footprint_.layout.for_each_run(
            [&](std::ptrdiff_t offset, std::ptrdiff_t stride, std::ptrdiff_t count) {
                std::byte* const first = origin + offset * size;
                copy_strided(back ? next : first, back ? 1 : stride, back ? first : next, back ? stride : 1,
                             count, size);
                next += count * size;
            });
    }

    detail::footprint footprint_;
    std::unique_ptr<std::byte[]> copy_;
};

/// The same with its element type, which is const for an input.
template <class T>
struct staged : staged_bytes {
    using staged_bytes::staged_bytes;

    /// The array as rows, each made of the trailing `row_axes` axes; with 0, each element is a row.
    matrix<T> as_matrix(std::size_t row_axes) {
        if (row_axes > shape().rank())
            fail("an array of shape ", shape(), " has no row of ", row_axes, " axes");
        const auto [data, stride] = rows_or_copy(shape().rank() - row_axes);
        return {static_cast<T*>(data), stride};
    }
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
