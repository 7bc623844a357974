#pragma once

// `dispatch`, `best_variant` and `this_variant`. A file that only dispatches needs no other part of xloss.

#include <xloss/simd/dispatch.hpp>
