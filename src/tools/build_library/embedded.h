// The runtime of built libraries, which the command carries inside itself.
#pragma once

#include <map>
#include <string_view>

namespace firesteel::library {

// The runtime as one object file for the architecture that the command runs on.
std::string_view runtime_object();
// The objects of src/routines, likewise.
std::string_view routine_archive();

// For another architecture: the sources of both by path. runtime.cpp includes those of the runtime,
// and routine_definitions has a line for each macro that the routines are compiled with.
std::map<std::string_view, std::string_view> runtime_sources();

}  // namespace firesteel::library
