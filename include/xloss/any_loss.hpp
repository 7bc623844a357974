#pragma once

// `any_loss`, and all that a call of one names. It brings no formula and no kernel.

// g++ checks the parameters of our generic lambdas against globals that a program declares later.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include <xloss/loss/any_loss.hpp>
#include <xloss/strategy/external.hpp>
#include <xloss/strategy/mirrored.hpp>
#pragma GCC diagnostic pop
