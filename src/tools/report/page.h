// A report as one HTML page that loads nothing. All but the view inside products works without
// its scripts.
#pragma once

#include <string>

#include "tools/report/report.h"

namespace firesteel::report {

// This compiles the kernels once more, for their assembly.
std::string render_page(const Report& report);

}  // namespace firesteel::report
