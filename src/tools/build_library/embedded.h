// The runtime of built libraries, which the command carries inside itself.
#pragma once

#include <map>
#include <string_view>

namespace firesteel::library {

// The runtime as one object file for the architecture that the command runs on.
std::string_view runtime_object();

// For another architecture: its sources by path, which runtime.cpp includes.
std::map<std::string_view, std::string_view> runtime_sources();

}  // namespace firesteel::library
