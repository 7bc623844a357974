#include "../libtorch.hpp"
