cmake_minimum_required(VERSION 3.22)
project(firesteel VERSION 0.1.0 LANGUAGES C CXX)

option(FIRESTEEL_PYTHON "Build the Python extension module" ON)
option(FIRESTEEL_TESTS "Build the C++ tests and benchmarks" OFF)
option(FIRESTEEL_SANITIZE "Build with ASan and UBSan (needs Clang)" OFF)
option(FIRESTEEL_FUZZ "Link the libFuzzer targets (needs Clang)" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(SKBUILD)
  # A wheel's extension module and command call the layers in libfiresteel: see cmake/wheel.cmake.
  add_compile_options(-fno-semantic-interposition)
else()
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
endif()

include(cmake/dependencies.cmake)

if(FIRESTEEL_SANITIZE)
  # The check of function types reads a tag before each callee, which generated code lacks.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/precompiled.cmake)
include(cmake/layers.cmake)
include(cmake/runtime.cmake)
include(cmake/products.cmake)

# The disk cache must miss once the code that turns vector code into machine code has changed.
file(GLOB backend_files CONFIGURE_DEPENDS src/backends/llvm/* src/backends/vector_ir/*.h
     src/support/dtype.* include/firesteel/dtype.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backend_files})
set(backend_digest "")
foreach(path IN LISTS backend_files)
  file(SHA256 ${path} file_digest)
  string(SHA256 backend_digest "${backend_digest}${file_digest}")
endforeach()
set_source_files_properties(src/backends/llvm/host.cpp PROPERTIES
  COMPILE_DEFINITIONS FIRESTEEL_BACKEND_DIGEST="${backend_digest}")

if(FIRESTEEL_PYTHON)
  add_subdirectory(python)
endif()
if(FIRESTEEL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
  add_subdirectory(benchmarks)
endif()
