// A model's kernels for a GPU, as files to read or to assemble. It needs no driver.
#pragma once

#include <vector>

#include "tools/build_library/build_library.h"

namespace firesteel::library {

// Writes NAME_0.ptx, NAME_1.ptx and so on, each of which stands alone, for a compute capability
// such as 90. No product is left to a library. No file is replaced until all are written.
std::vector<Built::File> write_ptx(const exported::ExportedModel& exported, int capability,
                                   const BuildOptions& options);

}  // namespace firesteel::library
