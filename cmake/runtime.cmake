# The runtime of built libraries, which the command carries: as an object file for this
# architecture, and as source for a cross compiler. It carries the routines likewise.

set(folder ${PROJECT_BINARY_DIR}/shipped)
file(GLOB shipped CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/runtime/*/*
     src/support/*.h src/support/dtype.cpp src/support/number.cpp
     src/formats/file_kind.* src/formats/json* src/formats/safetensors.* src/formats/source.*)

set(unit "#define FIRESTEEL_EXPORT\n#include \"runtime/c_api/old_systems.h\"\n")
foreach(name IN LISTS shipped)
  if(name MATCHES "\\.cpp$")
    string(APPEND unit "#include \"${name}\"\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${folder}/runtime.cpp CONTENT "${unit}")

add_library(firesteel_shipped OBJECT ${folder}/runtime.cpp)
target_include_directories(firesteel_shipped PRIVATE src include)
target_link_libraries(firesteel_shipped PRIVATE nlohmann_json::nlohmann_json)
# Whatever flags this build has, the runtime must link anywhere and run on any CPU.
set_target_properties(firesteel_shipped PROPERTIES CXX_VISIBILITY_PRESET hidden)
set(portable -g0 -fno-lto -ffunction-sections -fdata-sections
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND portable -march=x86-64)
endif()
target_compile_options(firesteel_shipped PRIVATE -O1 -fno-sanitize=all ${portable})
# The routines are slow to compile, so one archive serves both uses. Under the sanitizers they stay
# checked, and that command cannot link a model which calls one.
target_compile_options(firesteel_routines PRIVATE -O2 ${portable})
set_target_properties(firesteel_routines PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

set(names runtime.cpp)
set(paths ${folder}/runtime.cpp)
macro(bundle root)
  foreach(name ${ARGN})
    list(APPEND names ${name})
    list(APPEND paths ${root}/${name})
  endforeach()
endmacro()
file(GLOB_RECURSE routines CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/routines/*)
bundle(${PROJECT_SOURCE_DIR}/src ${shipped} ${routines})
get_target_property(definitions firesteel_routines COMPILE_DEFINITIONS)
list(JOIN definitions "\n" definitions)
file(CONFIGURE OUTPUT ${folder}/routine_definitions CONTENT "${definitions}\n")
bundle(${folder} routine_definitions)
bundle(${PROJECT_SOURCE_DIR}/include firesteel/c_types.h firesteel/custom_operator.h
       firesteel/dtype.h firesteel/error.h firesteel/export.h firesteel/interrupted.h
       firesteel/tensor.h firesteel/tensor_api.h)
find_path(FIRESTEEL_JSON_HEADERS nlohmann/json.hpp REQUIRED)
file(GLOB_RECURSE json_headers RELATIVE ${FIRESTEEL_JSON_HEADERS} ${FIRESTEEL_JSON_HEADERS}/nlohmann/*)
bundle(${FIRESTEEL_JSON_HEADERS} ${json_headers})
file(CONFIGURE OUTPUT ${folder}/listing.cmake
     CONTENT "set(names \"${names}\")\nset(paths \"${paths}\")\n")

add_custom_command(OUTPUT ${folder}/runtime.o ${folder}/routines.a ${folder}/sources
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:firesteel_routines> ${folder}/routines.a
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:firesteel_shipped> ${folder}/runtime.o
  COMMAND ${CMAKE_COMMAND} -DLISTING=${folder}/listing.cmake -DOUTPUT=${folder}/sources
          -P ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake
  DEPENDS firesteel_shipped $<TARGET_OBJECTS:firesteel_shipped> firesteel_routines ${paths}
          ${folder}/listing.cmake
  VERBATIM)
set_source_files_properties(src/tools/build_library/embedded.cpp PROPERTIES
  OBJECT_DEPENDS "${folder}/runtime.o;${folder}/routines.a;${folder}/sources"
  COMPILE_DEFINITIONS "FIRESTEEL_SHIPPED=\"${folder}\"")
