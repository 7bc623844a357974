#include <xloss/xloss.hpp>
