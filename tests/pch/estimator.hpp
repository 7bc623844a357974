#include <xloss/estimator.hpp>
