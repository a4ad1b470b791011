cmake_minimum_required(VERSION 3.16)
project(train_gpt LANGUAGES CXX)

find_package(firesteel 0.1 REQUIRED)
add_executable(train_gpt train_gpt.cpp)
target_link_libraries(train_gpt PRIVATE firesteel::firesteel)
