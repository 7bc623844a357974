// The headers of xtensor and xsimd that the library includes, and nothing else.

#include <xloss/array/xtensor.hpp>
#include <xsimd/xsimd.hpp>
