cmake_minimum_required(VERSION 3.16)
project(run_on_ones LANGUAGES CXX)

find_package(firesteel 0.1 REQUIRED)
add_executable(run_on_ones run_on_ones.cpp)
target_link_libraries(run_on_ones PRIVATE firesteel::firesteel)
