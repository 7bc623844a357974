// The least that shows a build to have C++20, the core's headers and its dependencies, for a fraction of the
// time that a loss takes to compile.

#include <boost/mp11/version.hpp>
#include <concepts>
#include <thread>
#include <xloss/support/half.hpp>
#include <xsimd/config/xsimd_config.hpp>

#if __has_include(<xtensor/core/xtensor_config.hpp>)
#include <xtensor/core/xtensor_config.hpp>
#else
#include <xtensor/xtensor_config.hpp>
#endif

int main() {
    std::integral auto status = 1;
    std::thread([&] { status = 0; }).join();
    return status;
}
