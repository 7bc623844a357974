#pragma once

// All of <xloss/xloss.hpp>, and heads on arrays: `linear`, `pairwise` and `diagonal`. Link with OpenBLAS.

#include <xloss/xloss.hpp>

// See <xloss/xloss.hpp>.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include <xloss/head/on_arrays.hpp>
#pragma GCC diagnostic pop
