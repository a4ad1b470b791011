// The parts of the page that are the same for every model.
#pragma once

#include "tools/report/html.h"

namespace firesteel::report {

Html page_style();
Html page_script();

}  // namespace firesteel::report
