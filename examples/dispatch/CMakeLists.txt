cmake_minimum_required(VERSION 3.22)
project(dispatch CXX)

add_subdirectory(../.. xloss)  # or find_package(xloss), or FetchContent

add_executable(dispatch main.cpp)
target_link_libraries(dispatch PRIVATE xloss::xloss)
xloss_dispatch(dispatch step.cpp)
