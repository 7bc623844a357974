# Shared by the installed package and the top-level CMakeLists.txt, which set xloss_INCLUDE_DIR. It defines
# xloss_dispatch, xloss::xloss and xloss::estimator. In place of a target whose dependencies are not found, it
# names them in xloss_MISSING or xloss_estimator_MISSING.
include("${CMAKE_CURRENT_LIST_DIR}/dispatch.cmake")

# xloss_find(MISSING TARGET PACKAGE ARGUMENT...) finds the package, unless the project has its own TARGET.
function(xloss_find missing target package)
  if(NOT TARGET ${target})
    find_package(${package} ${ARGN} QUIET)
  endif()
  if(NOT TARGET ${target})
    list(FILTER ARGN INCLUDE REGEX "^[0-9]")
    string(JOIN " " wanted ${package} ${ARGN})
    string(JOIN ", " all ${${missing}} "${wanted}")
    set(${missing} "${all}" PARENT_SCOPE)
  endif()
endfunction()

set(xloss_MISSING "")
xloss_find(xloss_MISSING Boost::headers Boost 1.74 CONFIG)
xloss_find(xloss_MISSING Threads::Threads Threads)
xloss_find(xloss_MISSING xtensor xtensor 0.24.3)
xloss_find(xloss_MISSING xsimd xsimd)  # asking for 8.1 would refuse every later major version

set(xloss_estimator_MISSING "${xloss_MISSING}")
xloss_find(xloss_estimator_MISSING nlohmann_json::nlohmann_json nlohmann_json 3.9)
xloss_find(xloss_estimator_MISSING ZLIB::ZLIB ZLIB 1.2.9)
find_path(xloss_PROTOZERO_DIR protozero/pbf_writer.hpp DOC "The folder that holds protozero/")
if(NOT xloss_PROTOZERO_DIR)
  string(JOIN ", " xloss_estimator_MISSING ${xloss_estimator_MISSING} protozero)
endif()

# The targets of a subdirectory are global. Those of a package stay in its directory, with their dependencies.
if(NOT xloss_MISSING AND NOT TARGET xloss::xloss)
  add_library(xloss::xloss INTERFACE IMPORTED ${xloss_SCOPE})
  target_compile_features(xloss::xloss INTERFACE cxx_std_20)
  target_include_directories(xloss::xloss INTERFACE "${xloss_INCLUDE_DIR}")
  target_link_libraries(xloss::xloss INTERFACE Boost::headers Threads::Threads xsimd xtensor)
endif()

if(NOT xloss_estimator_MISSING AND NOT TARGET xloss::estimator)
  add_library(xloss::estimator INTERFACE IMPORTED ${xloss_SCOPE})
  target_include_directories(xloss::estimator INTERFACE "${xloss_PROTOZERO_DIR}")
  target_link_libraries(xloss::estimator INTERFACE xloss::xloss nlohmann_json::nlohmann_json ZLIB::ZLIB)
endif()
