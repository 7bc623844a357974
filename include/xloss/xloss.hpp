#pragma once

// Formulas, the catalogue, make_loss, and the strategies that need no further library.

#include <xloss/catalogue/catalogue.hpp>
#include <xloss/formula/formula.hpp>
#include <xloss/loss/loss.hpp>
#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/one_device.hpp>
