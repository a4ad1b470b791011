cmake_minimum_required(VERSION 3.16)
project(fused_kernel LANGUAGES CXX)

find_package(firesteel 0.1 REQUIRED)
add_executable(fused_kernel fused_kernel.cpp)
target_link_libraries(fused_kernel PRIVATE firesteel::firesteel)
