#include <xloss/estimator.hpp>
#include <xloss/linear.hpp>
