#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include <xloss/array/matrix.hpp>
#include <xloss/kernel/chunk.hpp>
#include <xloss/simd/simd.hpp>

// Arrays of one number a row, with their element types erased. They move to and from a `row_buffer<T>`, a
// chunk at a time.

namespace xloss::detail::XLOSS_ISA {

template <class T>
using row_lanes = simd::lanes<T, 4>;

/// Calls `f(i)` for the start of each `row_lanes<T>` that covers the first `count` of a row buffer.
template <class T, class F>
XLOSS_INLINE void each_block(std::size_t count, F f) {
    for (std::size_t i = 0; i < count; i += row_lanes<T>::size) f(i);
}

template <class S>
XLOSS_INLINE S* entry(operand array, std::size_t index) {
    return static_cast<S*>(array.data) + static_cast<std::ptrdiff_t>(index) * array.stride;
}

template <class S>
operand erase(matrix<S> rows) {
    return {const_cast<std::remove_const_t<S>*>(rows.data), rows.stride};
}

/// Real numbers to read. Each serves `repeat` consecutive rows.
template <class T>
class column_reader {
public:
    column_reader() = default;

    template <class S>
    explicit column_reader(matrix<const S> source, std::size_t repeat = 1)
        : source_(erase(source)),
          repeat_(repeat),
          read_(convert<S>),
          pick_(convert_picked<S>),
          in_place_(std::same_as<S, T> && source.stride == 1 && repeat == 1) {}

    explicit operator bool() const { return read_ != nullptr; }

    void read(std::size_t first, std::size_t count, T* to) const {
        repeat_ == 1 ? read_(source_, first, count, to) : read_repeated(first, count, to);
    }

    /// The same numbers, where they lie if that is possible, and else read into `spare`.
    const T* view(std::size_t first, std::size_t count, T* spare) const {
        if (in_place_ && count % V::size == 0) return entry<const T>(source_, first);
        read(first, count, spare);
        return spare;
    }

    /// Reads the entries that `indices` name.
    void pick(const T* indices, std::size_t count, T* to) const { pick_(source_, indices, count, to); }

private:
    using V = row_lanes<T>;

    [[gnu::noinline]] void read_repeated(std::size_t first, std::size_t count, T* to) const {
        row_buffer<T> distinct;
        const std::size_t begin = first / repeat_, end = (first + count - 1) / repeat_ + 1;
        read_(source_, begin, end - begin, distinct.data);
        std::fill_n(to + count, max_block_rows, T{0});
        for (std::size_t i = begin; i < end; ++i) {
            std::fill(to + (std::max(i * repeat_, first) - first),
                      to + std::min((i + 1) * repeat_ - first, count), distinct.data[i - begin]);
        }
    }

    template <class S>
    static void convert(operand source, std::size_t first, std::size_t count, T* to) {
        simd::load_rows<V>(entry<const S>(source, first), source.stride, count, 1, to);
    }

    template <class S>
    static void convert_picked(operand source, const T* indices, std::size_t count, T* to) {
        S picked[chunk_rows];
        for (std::size_t i = 0; i < count; ++i) {
            std::memcpy(picked + i, entry<const S>(source, static_cast<unsigned>(indices[i])), sizeof(S));
        }
        convert<S>({picked, 1}, 0, count, to);
    }

    operand source_;
    std::size_t repeat_ = 1;
    void (*read_)(operand, std::size_t, std::size_t, T*) = nullptr;
    void (*pick_)(operand, const T*, std::size_t, T*) = nullptr;
    bool in_place_ = false;
};

/// Real numbers to write, or to add to.
template <class T>
class column_writer {
public:
    column_writer() = default;

    template <class S, bool Adds>
    column_writer(matrix<S> target, std::bool_constant<Adds> /*adds*/)
        : target_(erase(target)), write_(convert<S, Adds>) {}

    explicit operator bool() const { return write_ != nullptr; }

    void write(std::size_t first, std::size_t count, const T* from) const {
        write_(target_, first, count, from);
    }

private:
    using V = row_lanes<T>;

    template <class S, bool Adds>
    static void convert(operand target, std::size_t first, std::size_t count, const T* from) {
        [[maybe_unused]] S* const to = entry<S>(target, first);
        if constexpr (Adds && sizeof(S) > sizeof(T)) {  // what the buffer holds must not be rounded to T
            for (std::size_t i = 0; i < count; ++i) *entry<S>(target, first + i) += from[i];
        } else if constexpr (Adds) {
            row_buffer<T> sums;
            simd::load_rows<V>(to, target.stride, count, 1, sums.data);
            each_block<T>(count, [&](std::size_t i) {
                (V::load(sums.data + i) + V::load(from + i)).store(sums.data + i);
            });
            convert<S, false>(target, first, count, sums.data);
        } else {
            simd::store_rows<V>(from, to, target.stride, count, 1);
        }
    }

    operand target_;
    void (*write_)(operand, std::size_t, std::size_t, const T*) = nullptr;
};

/// Labels to read. `T` holds every class exactly, and a label that it rounds names no class either way.
template <class T>
class label_reader {
public:
    label_reader() = default;

    template <std::integral S>
    label_reader(const char* name, matrix<const S> source, std::optional<std::int64_t> ignore)
        : name_(name),
          source_(erase(source)),
          numbers_(source),
          exact_(exact<S>),
          is_signed_(std::is_signed_v<S>) {
        if (!ignore || static_cast<std::int64_t>(static_cast<S>(*ignore)) != *ignore) return;
        ignore_ = *ignore;
        ignored_ = static_cast<T>(static_cast<S>(*ignore));
    }

    const char* name() const { return name_; }

    /// What `read` gives for the label that masks its row, and for no other. NaN if there is none.
    T ignored() const { return ignored_; }

    void read(std::size_t first, std::size_t count, T* to) const {
        numbers_.read(first, count, to);
        if (!(std::abs(ignored_) >= 2 / std::numeric_limits<T>::epsilon())) return;
        for (std::size_t i = 0; i < count; ++i) {  // its neighbours round to the same number
            if (to[i] == ignored_ && exact_(source_, first + i) != ignore_) to[i] = -1;
        }
    }

    std::string text(std::size_t row) const {
        const std::int64_t value = exact_(source_, row);
        return is_signed_ ? std::to_string(value) : std::to_string(static_cast<std::uint64_t>(value));
    }

private:
    template <class S>
    static std::int64_t exact(operand source, std::size_t row) {
        return static_cast<std::int64_t>(*entry<const S>(source, row));
    }

    const char* name_ = nullptr;
    operand source_;
    column_reader<T> numbers_;
    std::int64_t (*exact_)(operand, std::size_t) = nullptr;
    bool is_signed_ = false;
    std::int64_t ignore_ = 0;
    T ignored_ = std::numeric_limits<T>::quiet_NaN();
};

}  // namespace xloss::detail::XLOSS_ISA
