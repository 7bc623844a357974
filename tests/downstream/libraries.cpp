// The least that shows a build to have the estimator's headers and libraries, for a fraction of the time that
// a whole estimator takes to compile.

#include <zlib.h>

#include <nlohmann/json_fwd.hpp>
#include <protozero/version.hpp>
#include <xloss/storage/decimal.hpp>

int main() { return zlibVersion()[0] == ZLIB_VERSION[0] ? 0 : 1; }
