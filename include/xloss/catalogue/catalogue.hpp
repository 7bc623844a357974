#pragma once

#include <xloss/catalogue/box.hpp>
#include <xloss/catalogue/contrastive.hpp>
#include <xloss/catalogue/crossentropy.hpp>
#include <xloss/catalogue/ctc.hpp>
#include <xloss/catalogue/divergence.hpp>
#include <xloss/catalogue/margin.hpp>
#include <xloss/catalogue/overlap.hpp>
#include <xloss/catalogue/penalty.hpp>
#include <xloss/catalogue/policy.hpp>
#include <xloss/catalogue/preference.hpp>
#include <xloss/catalogue/regression.hpp>
#include <xloss/catalogue/statistical.hpp>
