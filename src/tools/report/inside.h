// The view inside products: each is a cube, whose walls are its operands and its result.
#pragma once

#include "tools/report/html.h"
#include "tools/report/report.h"

namespace firesteel::report {

// A section of the page with its own style and script. It is empty if no product was chosen.
Html draw_inside(const Report& report);

Html inside_style();
Html inside_script();

}  // namespace firesteel::report
