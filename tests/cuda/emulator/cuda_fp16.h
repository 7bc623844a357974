#pragma once

#include <bit>

#include <xloss/support/half.hpp>

struct __half {
    unsigned short bits;
};

struct __half2 {
    __half x, y;
};

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline float __half2float(__half x) { return std::bit_cast<xloss::float16>(x); }
inline __half2 __floats2half2_rn(float x, float y) {
    return {{xloss::float16(x).bits}, {xloss::float16(y).bits}};
}
