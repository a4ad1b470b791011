find_package(GTest REQUIRED)

# Random graphs, guarded memory and the comparison with the evaluator.
file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
add_library(test_harness STATIC ${harness_sources})
target_include_directories(test_harness PUBLIC .)
target_link_libraries(test_harness PUBLIC firesteel_driver GTest::gtest)

# One test program for each folder, linked to that stage and to what its tests need beside it.
function(firesteel_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(sources)
    add_executable(${name}_tests ${sources})
    target_include_directories(${name}_tests PRIVATE .)
    target_link_libraries(${name}_tests PRIVATE firesteel_${name} ${ARGN} GTest::gmock_main)
    add_test(NAME ${name} COMMAND ${name}_tests)
  endif()
endfunction()

firesteel_tests(runtime)
firesteel_tests(shape)
firesteel_tests(graph)
firesteel_tests(aten)
firesteel_tests(rewrite test_harness)
firesteel_tests(loop test_harness)
firesteel_tests(autodiff test_harness)
firesteel_tests(code firesteel_driver)
firesteel_tests(cpu test_harness)
firesteel_tests(driver test_harness)
firesteel_tests(tensor_io)
firesteel_tests(pt2)
firesteel_tests(deploy)
target_compile_definitions(deploy_tests PRIVATE ARCHIVES="${PROJECT_SOURCE_DIR}/tests/archives")

# For clang-tidy. Tests build these examples against the installed package.
add_library(example_program OBJECT EXCLUDE_FROM_ALL ../../examples/program/run_on_ones.cpp)
target_link_libraries(example_program PRIVATE firesteel::firesteel)
add_library(example_front_end OBJECT EXCLUDE_FROM_ALL ../../examples/fused_kernel/fused_kernel.cpp
            ../../examples/gpt/train_gpt.cpp ../python/deploy/train_program.cpp)
target_link_libraries(example_front_end PRIVATE firesteel::firesteel)

# The front end is tested as callers have it, through what the library exports.
file(GLOB capture_sources CONFIGURE_DEPENDS capture/*.cpp)
add_executable(capture_tests ${capture_sources})
target_include_directories(capture_tests PRIVATE .)
# Instantiating its templates takes long enough without optimising them.
target_compile_options(capture_tests PRIVATE -O0 -Wall -Wextra)
target_compile_definitions(capture_tests PRIVATE ARCHIVES="${PROJECT_SOURCE_DIR}/tests/archives")
target_link_libraries(capture_tests PRIVATE firesteel::firesteel GTest::gmock_main)
add_test(NAME capture COMMAND capture_tests)
