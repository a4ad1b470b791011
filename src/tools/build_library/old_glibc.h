// Makes a shared library that is linked on a new system load on glibc 2.28.
//
// A linker binds each function to its newest version, such as dlopen@GLIBC_2.34, though glibc keeps
// the older ones.
#pragma once

#include <string>
#include <vector>

#include "tools/build_library/toolchain.h"

namespace firesteel::library {

// Rewrites the references of the file `object`, and gives libraries to link it with before the
// system's.
std::vector<std::string> bind_to_old_glibc(const std::string& object, const Toolchain& toolchain);

}  // namespace firesteel::library
