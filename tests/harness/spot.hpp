#pragma once

#include <initializer_list>

// Single results, written out: the conventions that a reference cannot vouch for.

namespace harness {

using list = std::initializer_list<double>;

/// Checks one row of an enrolled formula, in both precisions. An empty gradient is not checked.
void check_row(const char* text, std::initializer_list<list> inputs, double value,
               std::initializer_list<list> gradients = {});

/// The same for a mean of elements, given one number an input. It fills a narrow row and a wide one.
void check_element(const char* text, list inputs, double value, list slopes = {});

}  // namespace harness
