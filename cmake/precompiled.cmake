# The standard headers take most of the time of a small source file, so they are parsed once.

file(CONFIGURE OUTPUT empty.cpp CONTENT "")

# Makes a precompiled header that other targets take with REUSE_FROM.
function(firesteel_precompile name)
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_precompile_headers(${name} PRIVATE ${ARGN})
  # With a timestamp in it, ccache would never find a file that includes it.
  target_compile_options(${name} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

set(standard_headers <algorithm> <array> <cmath> <cstdint> <functional> <map> <memory> <optional>
    <set> <span> <stdexcept> <string> <string_view> <unordered_map> <unordered_set> <variant>
    <vector>)
firesteel_precompile(standard_headers ${standard_headers})
