cmake_minimum_required(VERSION 3.25)
project(dispatch CXX)

set(xloss "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include("${xloss}/scripts/dispatch.cmake")
find_package(Threads REQUIRED)

add_executable(dispatch main.cpp)
target_compile_features(dispatch PRIVATE cxx_std_20)
target_include_directories(dispatch PRIVATE "${xloss}/include")
target_link_libraries(dispatch PRIVATE Threads::Threads)
xloss_dispatch(dispatch step.cpp)
