#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <boost/mp11/algorithm.hpp>

#include <xloss/estimator/named_tensor.hpp>

// Converts a file's tensor to the element type of a variable: a real to a real, or an integer to an integer.

namespace xloss::detail {

constexpr bool is_integer(dtype type) {
    return is_signed_integer(type) || type == dtype::boolean || type == dtype::u8 || type == dtype::u16 ||
           type == dtype::u32 || type == dtype::u64;
}

constexpr bool is_convertible(dtype from, dtype to) {
    return from == to || (is_real(from) && is_real(to)) || (is_integer(from) && is_integer(to));
}

/// Whether a conversion between reals may round. float16 and bfloat16 each have numbers that the other lacks.
constexpr bool narrows(dtype from, dtype to) {
    return from != to && is_real(to) && size_of(to) <= size_of(from);
}

/// Fills `to` from `from`, both row-major, and returns whether each number is in the range of its new type.
inline bool convert_elements(const named_tensor& from, const named_tensor& to) {
    if (is_real(to.type)) {
        using reals = boost::mp11::mp_list<float16, bfloat16, float, double>;
        bool fits = true;
        boost::mp11::mp_for_each<boost::mp11::mp_product<boost::mp11::mp_list, reals, reals>>(
            [&]<class From, class To>(boost::mp11::mp_list<From, To>) {
                if (from.type != dtype_of<From> || to.type != dtype_of<To>) return;
                for (std::size_t i = 0, count = to.count(); i < count; ++i) {
                    const double given = reinterpret_cast<const From*>(from.data)[i];
                    const double stored = reinterpret_cast<To*>(to.data)[i] = static_cast<To>(given);
                    fits &= std::isfinite(stored) == std::isfinite(given);
                }
            });
        return fits;
    }
    // Integers are little-endian, so one is the first bytes of a wider one. It fits if it reads back the
    // same.
    const auto read = [](const named_tensor& tensor, std::size_t i) {
        std::uint64_t bits = 0;
        std::memcpy(&bits, tensor.data + i * size_of(tensor.type), size_of(tensor.type));
        const std::size_t unused = is_signed_integer(tensor.type) ? 64 - 8 * size_of(tensor.type) : 0;
        return static_cast<std::int64_t>(bits << unused) >> unused;
    };
    for (std::size_t i = 0; i < to.count(); ++i) {
        const std::int64_t given = read(from, i);
        std::memcpy(to.data + i * size_of(to.type), &given, size_of(to.type));
        const bool changes_sign = given < 0 && is_signed_integer(from.type) != is_signed_integer(to.type);
        if (read(to, i) != given || changes_sign || (to.type == dtype::boolean && given > 1)) return false;
    }
    return true;
}

}  // namespace xloss::detail
