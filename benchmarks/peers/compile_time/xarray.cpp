// The least that a file with an xarray includes. Version 0.26 of xtensor moved the header.

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#else
#include <xtensor/xarray.hpp>
#endif
