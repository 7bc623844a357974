#pragma once

#include <xloss/array/from_eigen.hpp>
#include <xloss/array/from_mdspan.hpp>
#include <xloss/array/from_standard.hpp>
#include <xloss/array/from_xtensor.hpp>
#include <xloss/array/overlap.hpp>
#include <xloss/array/shape.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/staged.hpp>
#include <xloss/array/tensor.hpp>
#include <xloss/array/view.hpp>
