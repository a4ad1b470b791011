// The pictures of the page, in SVG. A mark links to its kernel, and has its group in `data-group`.
#pragma once

#include <string_view>

#include "tools/report/html.h"
#include "tools/report/report.h"

namespace firesteel::report {

// The class that gives a kernel its colour: "product", "attention", "reduction", "map" or "sort".
std::string_view kind_of(const Report& report, const Kernel& kernel);

Html draw_roofline(const Report& report);
Html draw_timeline(const Report& report);

}  // namespace firesteel::report
