// The reference cases of the formulas that span rows, on the device.

#include <xloss/cuda.hpp>

#include "catalogue/axes.cpp"
