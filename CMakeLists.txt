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
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)

if(FIRESTEEL_SANITIZE)
  # The check of function types reads a tag before each callee, which generated code lacks.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# One library for each folder of src/. Its arguments are what that folder may build on.
function(firesteel_stage name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(firesteel_${name} STATIC ${sources})
  target_include_directories(firesteel_${name} PUBLIC src include)
  target_compile_options(firesteel_${name} PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
  target_link_libraries(firesteel_${name} PUBLIC ${ARGN})
endfunction()

firesteel_stage(base)
firesteel_stage(runtime firesteel_base Threads::Threads ${CMAKE_DL_LIBS})
firesteel_stage(support firesteel_base)
# As headers, so that a wheel needs no libfmt at run time.
target_link_libraries(firesteel_support PRIVATE fmt::fmt-header-only)
firesteel_stage(target firesteel_base)
firesteel_stage(shape firesteel_support)
firesteel_stage(graph firesteel_shape)
firesteel_stage(rewrite firesteel_graph)
firesteel_stage(loop firesteel_graph)
firesteel_stage(autodiff firesteel_rewrite firesteel_loop)
firesteel_stage(aten firesteel_graph firesteel_autodiff)
firesteel_stage(code firesteel_graph)
firesteel_stage(cpu firesteel_loop firesteel_code firesteel_target)
firesteel_stage(llvm firesteel_code firesteel_target firesteel_llvm_libraries)
firesteel_stage(driver firesteel_rewrite firesteel_cpu firesteel_llvm firesteel_runtime)
firesteel_stage(tensor_io firesteel_base ${FIRESTEEL_DEFLATE})
target_link_libraries(firesteel_tensor_io PRIVATE nlohmann_json::nlohmann_json)
firesteel_stage(report firesteel_driver firesteel_tensor_io)
firesteel_stage(ship firesteel_runtime firesteel_tensor_io)
firesteel_stage(pt2 firesteel_aten firesteel_driver firesteel_ship)
firesteel_stage(deploy firesteel_pt2 firesteel_autodiff)

include(cmake/runtime.cmake)
include(cmake/products.cmake)

# The disk cache must miss once the code that turns vector code into machine code has changed.
file(GLOB backend_files CONFIGURE_DEPENDS src/llvm/* src/code/*.h src/base/dtype.*
     include/firesteel/dtype.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backend_files})
set(backend_digest "")
foreach(path IN LISTS backend_files)
  file(SHA256 ${path} file_digest)
  string(SHA256 backend_digest "${backend_digest}${file_digest}")
endforeach()
set_source_files_properties(src/llvm/host.cpp PROPERTIES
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
