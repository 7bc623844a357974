# Shared by the installed package and the top-level CMakeLists.txt, which set xloss_INCLUDE_DIR. It defines
# xloss_dispatch, xloss::xloss, xloss::estimator and xloss::linear. In place of a target whose dependencies are not
# found, it names them in xloss_MISSING, xloss_estimator_MISSING or xloss_linear_MISSING.
include("${CMAKE_CURRENT_LIST_DIR}/dispatch.cmake")

# xloss_find(MISSING TARGET PACKAGE [VERSION]) finds the package, unless the project has its own TARGET.
function(xloss_find missing target package)
  if(NOT TARGET ${target})
    find_package(${package} ${ARGN} QUIET)
  endif()
  if(NOT TARGET ${target})
    string(JOIN " " wanted ${package} ${ARGN})
    string(JOIN ", " all ${${missing}} "${wanted}")
    set(${missing} "${all}" PARENT_SCOPE)
  endif()
endfunction()

# xloss_find_headers(MISSING PACKAGE HEADER) sets xloss_PACKAGE_DIR, for a library that may have no CMake package.
function(xloss_find_headers missing package header)
  find_path(xloss_${package}_DIR ${header} HINTS ${${package}_ROOT} PATH_SUFFIXES include DOC "It holds ${header}")
  if(NOT xloss_${package}_DIR)
    string(JOIN ", " all ${${missing}} ${package})
    set(${missing} "${all}" PARENT_SCOPE)
  endif()
endfunction()

set(xloss_MISSING "")
if(NOT TARGET Boost::headers)
  xloss_find_headers(xloss_MISSING Boost boost/mp11.hpp)
endif()
xloss_find(xloss_MISSING Threads::Threads Threads)
xloss_find(xloss_MISSING xtensor xtensor 0.24.3)
xloss_find(xloss_MISSING xsimd xsimd)  # asking for 8.1 would refuse every later major version

set(xloss_estimator_MISSING "${xloss_MISSING}")
xloss_find(xloss_estimator_MISSING nlohmann_json::nlohmann_json nlohmann_json 3.9)
xloss_find(xloss_estimator_MISSING ZLIB::ZLIB ZLIB 1.2.9)
xloss_find_headers(xloss_estimator_MISSING protozero protozero/pbf_writer.hpp)

# OpenBLAS has a target if CMake built it, and only variables otherwise.
set(xloss_linear_MISSING "${xloss_MISSING}")
if(NOT TARGET OpenBLAS::OpenBLAS)
  find_package(OpenBLAS CONFIG QUIET)
endif()
if(NOT TARGET OpenBLAS::OpenBLAS AND NOT OpenBLAS_FOUND)
  string(JOIN ", " xloss_linear_MISSING ${xloss_linear_MISSING} OpenBLAS)
endif()

# The targets of a subdirectory are global. Those of a package stay in its directory, with their dependencies.
if(NOT xloss_MISSING AND NOT TARGET xloss::xloss)
  add_library(xloss::xloss INTERFACE IMPORTED ${xloss_SCOPE})
  target_compile_features(xloss::xloss INTERFACE cxx_std_20)
  target_include_directories(xloss::xloss INTERFACE "${xloss_INCLUDE_DIR}")
  target_link_libraries(xloss::xloss INTERFACE Threads::Threads xsimd xtensor)
  if(TARGET Boost::headers)
    target_link_libraries(xloss::xloss INTERFACE Boost::headers)
  else()
    target_include_directories(xloss::xloss INTERFACE "${xloss_Boost_DIR}")
  endif()
endif()

if(NOT xloss_estimator_MISSING AND NOT TARGET xloss::estimator)
  add_library(xloss::estimator INTERFACE IMPORTED ${xloss_SCOPE})
  target_include_directories(xloss::estimator INTERFACE "${xloss_protozero_DIR}")
  target_link_libraries(xloss::estimator INTERFACE xloss::xloss nlohmann_json::nlohmann_json ZLIB::ZLIB)
endif()

if(NOT xloss_linear_MISSING AND NOT TARGET xloss::linear)
  add_library(xloss::linear INTERFACE IMPORTED ${xloss_SCOPE})
  target_link_libraries(xloss::linear INTERFACE xloss::xloss)
  if(TARGET OpenBLAS::OpenBLAS)
    target_link_libraries(xloss::linear INTERFACE OpenBLAS::OpenBLAS)
  else()
    target_include_directories(xloss::linear INTERFACE ${OpenBLAS_INCLUDE_DIRS})
    target_link_libraries(xloss::linear INTERFACE ${OpenBLAS_LIBRARIES})
  endif()
endif()
