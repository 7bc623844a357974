#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <xloss/call/call.hpp>
#include <xloss/kernel/chunk.hpp>
#include <xloss/simd/simd.hpp>

// Moves rows between an array of any element type and a buffer of the type `T` in which a kernel computes.

namespace xloss::detail::XLOSS_ISA {

template <class T>
using row_lanes = simd::lanes<T, 4>;

/// Calls `f(i)` for the start of each `row_lanes<T>` that covers the first `count` of a buffer.
template <class T, class F>
XLOSS_INLINE void each_block(std::size_t count, F f) {
    for (std::size_t i = 0; i < count; i += row_lanes<T>::size) f(i);
}

/// Calls `f(first, count)` for each run of up to `most` rows in [begin, end).
template <class F>
XLOSS_INLINE void each_chunk(std::size_t begin, std::size_t end, std::size_t most, F f) {
    for (std::size_t first = begin; first < end; first += most) f(first, std::min(most, end - first));
}

/// The conversions between `T` and some element types. Only those that a call can meet are compiled.
template <class T>
class converter {
public:
    template <class... Elements>
    constexpr explicit converter(mp::mp_list<Elements...> /*types*/) {
        ((by_dtype_[static_cast<std::size_t>(dtype_of<Elements>)] = conversions_of<Elements>()), ...);
    }

    /// Reads rows of one number, and adds zeros up to a whole `row_lanes`.
    void read(const array_argument& a, std::size_t first, std::size_t count, T* to) const {
        if (a.repeat != 1) return read_repeated(a, first, count, to);
        load_column(a, first, count, to);
    }

    /// The same numbers, where they lie if that is possible, and else read into `spare`.
    const T* view(const array_argument& a, std::size_t first, std::size_t count, T* spare) const {
        if (a.type == dtype_of<T> && is_contiguous(a) && a.repeat == 1 && count % V::size == 0)
            return static_cast<const T*>(a.rows.row(first));
        read(a, first, count, spare);
        return spare;
    }

    /// Whether each of some labels is below `classes`. It errs towards false unless they are contiguous.
    bool are_classes(const array_argument& a, std::size_t first, std::size_t count,
                     std::size_t classes) const {
        return is_contiguous(a) && of(a).all_below(a.rows.row(first), count, classes);
    }

    /// Reads the numbers that `indices` name.
    void pick(const array_argument& a, const T* indices, std::size_t count, T* to) const {
        std::byte picked[chunk_rows * sizeof(double)];
        const auto* const origin = static_cast<const std::byte*>(a.rows.data);
        with_constant_size(a.footprint().element_size, [&, stride = a.rows.stride](auto size) {
            for (std::ptrdiff_t i = 0; i < static_cast<std::ptrdiff_t>(count); ++i) {
                std::memcpy(picked + i * size, origin + static_cast<int>(indices[i]) * stride * size,
                            static_cast<std::size_t>(size));
            }
        });
        of(a).load(picked, 1, count, to);
    }

    /// Reads rows of any width, end to end.
    void read(const array_argument& a, std::size_t first, std::size_t count, std::size_t width, T* to) const {
        if (width == 1) return read(a, first, count, to);
        if (needs_packing(a)) return load_packed(a, first, count, to);
        each_run(a, count, width, [&](std::size_t row, std::size_t size) {
            of(a).load(a.rows.row(first + row), 1, size, to + row * width);
        });
    }

    /// The inverse, or for `add_grad` an addition.
    void write(const array_argument& a, std::size_t first, std::size_t count, std::size_t width,
               const T* from) const {
        if (needs_packing(a)) return store_packed(a, first, count, from);
        if (width == 1) return store(a, a.rows.row(first), a.rows.stride, count, from);
        each_run(a, count, width, [&](std::size_t row, std::size_t size) {
            store(a, a.rows.row(first + row), 1, size, from + row * width);
        });
    }

    /// Reads the columns of some rows in one run of a columnar array. They then start `pitch` apart.
    [[gnu::noinline]] void read_columns(const array_argument& a, std::size_t first, std::size_t count, T* to,
                                        std::size_t pitch) const {
        each_column(a, first,
                    [&](void* column) { of(a).load(column, 1, count, std::exchange(to, to + pitch)); });
    }

    /// The inverse, or for `add_grad` an addition.
    [[gnu::noinline]] void write_columns(const array_argument& a, std::size_t first, std::size_t count,
                                         const T* from, std::size_t pitch) const {
        each_column(a, first,
                    [&](void* column) { store(a, column, 1, count, std::exchange(from, from + pitch)); });
    }

private:
    using V = row_lanes<T>;

    struct conversions {
        void (*load)(const void* first, std::ptrdiff_t stride, std::size_t count, T* to) = nullptr;
        void (*store)(const T* from, void* first, std::ptrdiff_t stride, std::size_t count) = nullptr;
        bool (*all_below)(const void* first, std::size_t count, std::size_t limit) = nullptr;
    };

    template <class S>
    static constexpr conversions conversions_of() {
        conversions found{[](const void* first, std::ptrdiff_t stride, std::size_t count, T* to) {
            simd::load_rows<V>(static_cast<const S*>(first), stride, count, 1, to);
        }};
        if constexpr (real_element<S>) {
            found.store = [](const T* from, void* first, std::ptrdiff_t stride, std::size_t count) {
                simd::store_rows<V>(from, static_cast<S*>(first), stride, count, 1);
            };
        } else if constexpr (whole_number<S>) {
            found.all_below = simd::all_below<S>;
        }
        return found;
    }

    const conversions& of(const array_argument& a) const {
        return by_dtype_[static_cast<std::size_t>(a.type)];
    }

    static bool is_contiguous(const array_argument& a) { return a.rows.is_even() && a.rows.stride == 1; }

    /// Narrow rows with gaps are packed too, since a conversion of each would cost more.
    static bool needs_packing(const array_argument& a) {
        const strided_rows& rows = a.rows;
        const bool has_gaps = rows.width > 1 && rows.stride != static_cast<std::ptrdiff_t>(rows.width);
        return !rows.is_matrix() || (has_gaps && rows.width < 4 * V::size);
    }

    void load_column(const array_argument& a, std::size_t first, std::size_t count, T* to) const {
        a.rows.is_even() ? of(a).load(a.rows.row(first), a.rows.stride, count, to)
                         : load_packed(a, first, count, to);
    }

    [[gnu::noinline]] void load_packed(const array_argument& a, std::size_t first, std::size_t count,
                                       T* to) const {
        const simd::scratch<std::byte> packed(count * a.rows.width * size_of(a.type));
        a.rows.pack(first, count, packed.data());
        of(a).load(packed.data(), 1, count * a.rows.width, to);
    }

    [[gnu::noinline]] void store_packed(const array_argument& a, std::size_t first, std::size_t count,
                                        const T* from) const {
        const simd::scratch<std::byte> packed(count * a.rows.width * size_of(a.type));
        if (a.is == role::add_grad) a.rows.pack(first, count, packed.data());
        store(a, packed.data(), 1, count * a.rows.width, from);
        a.rows.unpack(first, count, packed.data());
    }

    static void each_column(const array_argument& a, std::size_t first, auto f) {
        auto* const start = static_cast<std::byte*>(a.rows.row(first));
        for (std::ptrdiff_t column = 0; column < static_cast<std::ptrdiff_t>(a.rows.width); ++column)
            f(start + column * a.rows.columns.stride * a.rows.element_size);
    }

    /// Calls `f(row, elements)` for each run of consecutive elements.
    static void each_run(const array_argument& a, std::size_t count, std::size_t width, auto f) {
        const std::size_t rows = a.rows.stride == static_cast<std::ptrdiff_t>(width) ? count : 1;
        for (std::size_t row = 0; row < count; row += rows) f(row, rows * width);
    }

    [[gnu::noinline]] void read_repeated(const array_argument& a, std::size_t first, std::size_t count,
                                         T* to) const {
        row_buffer<T> distinct;
        const std::size_t repeat = a.repeat, begin = first / repeat, end = (first + count - 1) / repeat + 1;
        load_column(a, begin, end - begin, distinct.data);
        std::fill_n(to + count, max_block_rows, T{0});
        for (std::size_t i = begin; i < end; ++i) {
            std::fill(to + (std::max(i * repeat, first) - first),
                      to + std::min((i + 1) * repeat - first, count), distinct.data[i - begin]);
        }
    }

    void store(const array_argument& a, void* first, std::ptrdiff_t stride, std::size_t count,
               const T* from) const {
        a.is == role::add_grad ? add(a, first, stride, count, from) : of(a).store(from, first, stride, count);
    }

    [[gnu::noinline]] void add(const array_argument& a, void* first, std::ptrdiff_t stride, std::size_t count,
                               const T* from) const {
        if (size_of(a.type) > sizeof(T)) {  // what the buffer holds must not be rounded to T
            for (std::size_t i = 0; i < count; ++i)
                static_cast<double*>(first)[static_cast<std::ptrdiff_t>(i) * stride] += from[i];
            return;
        }
        each_chunk(0, count, chunk_rows, [&](std::size_t done, std::size_t size) {
            void* const target = static_cast<std::byte*>(first) +
                                 static_cast<std::ptrdiff_t>(done) * stride * a.footprint().element_size;
            row_buffer<T> sums;
            of(a).load(target, stride, size, sums.data);
            each_block<T>(size, [&](std::size_t i) {
                (V::load(sums.data + i) + V::load(from + done + i)).store(sums.data + i);
            });
            of(a).store(sums.data, target, stride, size);
        });
    }

    std::array<conversions, dtype_count> by_dtype_{};
};

template <class T, class Elements>
inline constexpr converter<T> converter_for{Elements{}};

using real_elements = mp::mp_list<float16, bfloat16, float, double>;
using all_elements = mp::mp_list<bool, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                                 std::int32_t, std::uint64_t, std::int64_t, float16, bfloat16, float, double>;

/// `count` uninitialised numbers, aligned to 64 bytes: on the stack if they fit, and else in a `scratch`.
template <class T>
class work_space {
public:
    explicit work_space(std::size_t count) : large_(count > std::size(small_) ? count : 0) {}

    T* data() { return large_.data() != nullptr ? large_.data() : small_; }

private:
    alignas(64) T small_[stack_bytes::row_buffers / sizeof(T)];
    simd::scratch<T> large_;
};

}  // namespace xloss::detail::XLOSS_ISA
