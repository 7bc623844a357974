#pragma once

#include <xloss/simd/between.hpp>
#include <xloss/simd/columns.hpp>
#include <xloss/simd/exp.hpp>
#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>
#include <xloss/simd/log.hpp>
#include <xloss/simd/rows.hpp>
#include <xloss/simd/scratch.hpp>
#include <xloss/simd/special.hpp>
#include <xloss/simd/stream.hpp>
#include <xloss/simd/strict.hpp>
