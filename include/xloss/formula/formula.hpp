#pragma once

// Everything that a formula is written with.

#include <xloss/formula/across_rows.hpp>
#include <xloss/formula/define.hpp>
#include <xloss/formula/exponential.hpp>
#include <xloss/formula/inputs.hpp>
#include <xloss/formula/operators.hpp>
#include <xloss/formula/piecewise.hpp>
#include <xloss/formula/rows.hpp>
#include <xloss/formula/scores.hpp>
#include <xloss/formula/special.hpp>
