# For FetchContent and add_subdirectory: it defines the targets, and builds and installs nothing.
# Meson builds the tests and installs the package. See docs/building.md.
cmake_minimum_required(VERSION 3.22)
project(xloss LANGUAGES CXX)

set(xloss_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/include")
set(xloss_SCOPE GLOBAL)
include(scripts/packaging/targets.cmake)
if(xloss_MISSING)
  message(FATAL_ERROR "xloss needs ${xloss_MISSING}")
elseif(xloss_estimator_MISSING)
  message(STATUS "There is no xloss::estimator, which needs ${xloss_estimator_MISSING}")
endif()
