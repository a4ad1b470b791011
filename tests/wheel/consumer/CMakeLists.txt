cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(firesteel 0.1 REQUIRED)
add_executable(consumer ../../consumers/share_the_runtime.cpp)
target_link_libraries(consumer PRIVATE firesteel::firesteel)
