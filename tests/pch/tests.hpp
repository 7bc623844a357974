// Precompiled for the unit tests. A test still includes what it uses.
#include <nlohmann/json.hpp>

#include <xloss/xloss.hpp>

#include "../catch.hpp"
