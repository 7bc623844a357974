// Precompiled for the estimator's tests. A test still includes what it uses.
#include <xloss/estimator.hpp>

#include "../catch.hpp"
