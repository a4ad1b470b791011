// What a library's kernels are linked with: the runtime, and the routines that they call.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontends/exported/exported_model.h"
#include "tools/build_library/toolchain.h"

namespace firesteel::library {

// Gives the paths of objects and archives, which come after `kernels` in a link. For another
// architecture than the command's, they are compiled now.
std::vector<std::string> runtime_for(std::span<const std::string> kernels,
                                     const std::string& architecture, const Toolchain& toolchain,
                                     const exported::Progress& progress);

}  // namespace firesteel::library
