find_package(GTest REQUIRED)

firesteel_precompile(test_headers ${standard_headers} <gmock/gmock.h> <gtest/gtest.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock)
# The cases spend their time in the harness and the compiler, so only those are optimised.
target_compile_options(test_headers PRIVATE -O0)

function(firesteel_test_sources target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PRIVATE .)
endfunction()

# Runs PTX on the host.
add_library(ptx_emulator STATIC)
firesteel_test_sources(ptx_emulator emulator/*.cpp)
target_include_directories(ptx_emulator PUBLIC .)
target_compile_options(ptx_emulator PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_precompile_headers(ptx_emulator REUSE_FROM standard_headers)

# Random graphs, guarded memory and the comparison with the evaluator.
add_library(test_harness STATIC)
firesteel_test_sources(test_harness harness/*.cpp)
target_link_libraries(test_harness PUBLIC firesteel_compiler firesteel_passes_autodiff
                      ptx_emulator GTest::gmock)
target_precompile_headers(test_harness REUSE_FROM standard_headers)

# One test program for each folder of src/.
function(firesteel_tests name)
  # An executable's own sources would get -fPIE, which the precompiled header lacks.
  add_library(${name}_cases OBJECT)
  firesteel_test_sources(${name}_cases ${ARGN})
  target_link_libraries(${name}_cases PUBLIC test_harness GTest::gmock_main)
  target_compile_options(${name}_cases PRIVATE -O0)
  target_precompile_headers(${name}_cases REUSE_FROM test_headers)
  add_executable(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE ${name}_cases)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

foreach(folder ir passes compiler runtime formats)
  firesteel_tests(${folder} ${folder}/*.cpp)
endforeach()
firesteel_tests(backends backends/cpu/*.cpp backends/math/*.cpp backends/vector_ir/*.cpp)
firesteel_tests(cuda backends/cuda/*.cpp)
firesteel_tests(frontends frontends/aten/*.cpp frontends/exported/*.cpp frontends/pt2/*.cpp)
target_link_libraries(frontends_cases PUBLIC firesteel_frontends_exported)
target_link_libraries(formats_cases PUBLIC firesteel_formats)
target_link_libraries(runtime_cases PUBLIC firesteel_runtime_c_api)

# The C++ front end is tested as callers have it, through what the library exports.
add_executable(cpp_api_tests)
firesteel_test_sources(cpp_api_tests frontends/cpp/*.cpp)
# Instantiating its templates takes long enough without optimising them.
target_compile_options(cpp_api_tests PRIVATE -O0 -Wall -Wextra)
target_link_libraries(cpp_api_tests PRIVATE firesteel::firesteel GTest::gmock_main)
add_test(NAME cpp_api COMMAND cpp_api_tests)

foreach(target frontends_cases cpp_api_tests)
  target_compile_definitions(${target} PRIVATE ARCHIVES="${PROJECT_SOURCE_DIR}/tests/data/archives")
endforeach()

add_subdirectory(cuda_double)

# For clang-tidy. Tests build these against the installed package.
add_library(consumers OBJECT EXCLUDE_FROM_ALL ../../examples/program/run_on_ones.cpp
            ../../examples/detect/detect.cpp
            ../../examples/fused_kernel/fused_kernel.cpp ../../examples/gpt/train_gpt.cpp
            ../consumers/run_pipeline.cpp ../consumers/share_the_runtime.cpp
            ../consumers/train_program.cpp)
target_link_libraries(consumers PRIVATE firesteel::firesteel)
