# One library for each layer of src/. A layer may include those that it is said to build on, and
# what they may include in turn: scripts/check_includes.py holds the sources to this table.
# A FLAT layer leaves its subfolders to layers of their own.

function(firesteel_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "FLAT" "" "ON;LINKS")
  string(REPLACE / _ name firesteel_${folder})
  list(TRANSFORM layer_ON REPLACE / _)
  list(TRANSFORM layer_ON PREPEND firesteel_)
  if(layer_FLAT)
    file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  endif()
  add_library(${name} STATIC ${sources})
  set_property(GLOBAL APPEND PROPERTY firesteel_layers ${name})
  target_include_directories(${name} PUBLIC src include)
  target_compile_options(${name} PUBLIC -Wall -Wextra -Wno-missing-field-initializers)
  target_link_libraries(${name} PUBLIC ${layer_ON} PRIVATE ${layer_LINKS})
  target_precompile_headers(${name} REUSE_FROM standard_headers)
endfunction()

# {fmt} is taken as headers, so that a wheel needs no libfmt at run time.
firesteel_layer(support LINKS fmt::fmt-header-only Threads::Threads)

firesteel_layer(runtime/plan ON support LINKS Threads::Threads ${CMAKE_DL_LIBS})
firesteel_layer(runtime/tensor ON support)
firesteel_layer(formats ON runtime/tensor LINKS ${FIRESTEEL_DEFLATE})
target_link_libraries(firesteel_formats PUBLIC nlohmann_json::nlohmann_json)
firesteel_layer(runtime/executable ON runtime/plan runtime/tensor)
firesteel_layer(runtime/c_api ON runtime/executable formats)
firesteel_layer(gpu ON runtime/executable LINKS ${CMAKE_DL_LIBS})

firesteel_layer(routines ON support LINKS Eigen3::Eigen)
# A check of Eigen's that failed would abort the user's process, whose threads may have small stacks.
target_compile_definitions(firesteel_routines PRIVATE EIGEN_MPL2_ONLY EIGEN_NO_DEBUG
                           EIGEN_DONT_PARALLELIZE EIGEN_STACK_ALLOCATION_LIMIT=16384)

firesteel_layer(ir/size ON support)
firesteel_layer(ir/graph ON ir/size)
firesteel_layer(ir/reference ON ir/graph routines)
firesteel_layer(ir/loop ON ir/graph)

firesteel_layer(backends FLAT ON ir/loop)

firesteel_layer(passes/rewrite ON ir/reference backends)
firesteel_layer(passes/layout ON backends)
firesteel_layer(passes/lower ON backends)
firesteel_layer(passes/fuse ON backends)
firesteel_layer(passes/memory ON ir/loop)
firesteel_layer(passes/group ON backends passes/memory)
firesteel_layer(passes/autodiff ON passes/rewrite passes/layout)
firesteel_layer(passes/bounds ON passes/rewrite)

firesteel_layer(backends/target ON support)
firesteel_layer(backends/vector_ir ON support)
firesteel_layer(backends/llvm ON backends/target backends/vector_ir LINKS firesteel_llvm_libraries)
firesteel_layer(backends/math ON backends/target backends/vector_ir ir/graph)
firesteel_layer(backends/cpu ON backends backends/llvm backends/math)
firesteel_layer(backends/cuda ON backends backends/llvm backends/math)

firesteel_layer(compiler ON passes/rewrite passes/layout passes/lower passes/fuse
                passes/group backends/cpu backends/cuda runtime/c_api gpu)
# The disk cache tells builds apart by it.
target_link_options(firesteel_compiler INTERFACE LINKER:--build-id)

firesteel_layer(frontends/aten ON passes/autodiff)
firesteel_layer(frontends/pt2 ON frontends/aten compiler runtime/executable formats)
firesteel_layer(frontends/exported ON frontends/pt2 runtime/c_api)
firesteel_layer(frontends/cpp ON frontends/exported)

firesteel_layer(llm ON frontends/exported)
firesteel_layer(ctc ON formats)

firesteel_layer(tools/report ON compiler formats)
firesteel_layer(tools/build_library ON frontends/exported)
firesteel_layer(tools/cli ON tools/report tools/build_library LINKS CLI11::CLI11)
