#pragma once

// Formulas, the catalogue, make_loss, and the strategies that need no further library.

// g++ checks the parameters of our generic lambdas against globals that a program declares later.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
// An error lists the includes that led to it, so the headers with the most checks come first.
#include <xloss/call/context.hpp>
#include <xloss/formula/formula.hpp>

#include <xloss/batch/plan.hpp>
#include <xloss/catalogue/catalogue.hpp>
#include <xloss/loss/check_gradient.hpp>
#include <xloss/loss/explain.hpp>
#include <xloss/loss/loss.hpp>
#include <xloss/strategy/external.hpp>
#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/one_device.hpp>
#pragma GCC diagnostic pop
