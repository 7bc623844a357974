#pragma once

// Any loss as a node of LibTorch's autograd: `for_torch(make_loss(formula))` takes tensors and returns one.
// `define_op` registers a loss as an operator of PyTorch, for Python and its tracers.

#include <xloss/xloss.hpp>

// As in <xloss/xloss.hpp>: g++ checks the parameters of generic lambdas against later globals.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include <xloss/torch/loss.hpp>
#include <xloss/torch/op.hpp>
#include <xloss/torch/parameters.hpp>
#pragma GCC diagnostic pop
