#pragma once

#include <string_view>

namespace firesteel {

// The linker's hash of the program or library that holds the compiler, or nothing if it has none.
std::string_view build_id();

}  // namespace firesteel
