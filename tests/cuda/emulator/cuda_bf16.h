#pragma once

#include <xloss/support/half.hpp>

struct __nv_bfloat16 {
    unsigned short bits;
};

struct __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
    return {{xloss::bfloat16(x).bits}, {xloss::bfloat16(y).bits}};
}
