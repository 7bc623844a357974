#pragma once

#include <cstddef>

/// How many times `operator new` has been called so far, on all threads.
std::size_t allocations();

/// How many bytes those calls have asked for.
std::size_t allocated_bytes();
