#pragma once

// All of <xloss/xloss.hpp>, and strategy::multi_worker. Compile and link with MPI.

#include <xloss/xloss.hpp>

// See <xloss/xloss.hpp>.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include <xloss/strategy/multi_worker.hpp>
#pragma GCC diagnostic pop
