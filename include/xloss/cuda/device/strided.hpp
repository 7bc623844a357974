#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/cuda/device/scalar.hpp>
#include <xloss/support/dtype.hpp>

// An array, as a kernel sees it. A kernel is compiled for the types of its per-element arrays. It learns the
// others' at run time, since it reads those once a row.

namespace xloss::detail::gpu {

/// An element type, with what device code cannot ask the host's functions.
struct element_format {
    dtype type;
    std::uint8_t size;
    bool is_signed;

    element_format(dtype of = dtype::f32)
        : type(of), size(static_cast<std::uint8_t>(size_of(of))), is_signed(is_signed_integer(of)) {}

    /// An unsigned integer of 64 bits is taken modulo 2^64.
    XLOSS_DEVICE std::int64_t to_integer(std::uint64_t bits) const {
        const unsigned unused = is_signed ? 64U - 8U * size : 0;
        return static_cast<std::int64_t>(bits << unused) >> unused;
    }

    XLOSS_DEVICE float to_float(std::uint64_t bits) const {
        const auto half = static_cast<std::uint16_t>(bits);
        if (type == dtype::f32) return __uint_as_float(static_cast<unsigned>(bits));
        if (type == dtype::bf16) return widen(__builtin_bit_cast(bfloat16, half));
        if (type == dtype::f16) return widen(__builtin_bit_cast(float16, half));
        if (type == dtype::f64) return static_cast<float>(__builtin_bit_cast(double, bits));
        return is_signed ? static_cast<float>(to_integer(bits)) : static_cast<float>(bits);
    }
};

/// Its entries lie in evenly spaced runs, and each serves one row or several. Strides count elements.
struct strided {
    void* data = nullptr;  ///< null if the call has no such array
    std::ptrdiff_t stride = 0, between_runs = 0, between_columns = 1;
    const unsigned* entry_of_row = nullptr;
    unsigned repeat = 1;  ///< without that table, how many consecutive rows share an entry
    unsigned run = 0;     ///< the entries in a run, or 0 if there is only one
    element_format format{};
    bool adds = false;       ///< whether writing adds to it
    std::uint8_t input = 0;  ///< the formula's input that an error names

    XLOSS_DEVICE bool is_given() const { return data != nullptr; }
    XLOSS_DEVICE bool is_even() const { return entry_of_row == nullptr && repeat == 1 && run == 0; }

    XLOSS_DEVICE std::ptrdiff_t offset(unsigned row) const {
        if (is_even()) return row * stride;
        const unsigned entry = entry_of_row != nullptr ? entry_of_row[row] : row / repeat;
        return run == 0 ? entry * stride : entry / run * between_runs + entry % run * stride;
    }

    template <class S>
    XLOSS_DEVICE S* row(unsigned number) const {
        return static_cast<S*>(data) + offset(number);
    }

    /// A row's one element. Converting it is a step apart, so that other work can hide the load's latency.
    XLOSS_DEVICE std::uint64_t bits(unsigned number) const {
        const char* const place = static_cast<const char*>(data) + offset(number) * format.size;
        if (format.size == 8) return load<std::uint64_t>(place);
        if (format.size == 4) return load<std::uint32_t>(place);
        return format.size == 2 ? load<std::uint16_t>(place) : load<std::uint8_t>(place);
    }

    XLOSS_DEVICE float read(unsigned number) const { return format.to_float(bits(number)); }

    /// For an array of floats or halves.
    XLOSS_DEVICE void write(unsigned number, scalar value) const {
        const float total = (adds ? scalar(read(number)) + value : value).value;
        char* const place = static_cast<char*>(data) + offset(number) * format.size;
        if (format.type == dtype::f32) *reinterpret_cast<float*>(place) = total;
        if (format.type == dtype::f16) *reinterpret_cast<float16*>(place) = narrow<float16>(total);
        if (format.type == dtype::bf16) *reinterpret_cast<bfloat16*>(place) = narrow<bfloat16>(total);
    }

private:
    template <class Bits>
    static XLOSS_DEVICE std::uint64_t load(const char* place) {
        return *reinterpret_cast<const Bits*>(place);
    }
};

}  // namespace xloss::detail::gpu
