#pragma once

#include "cli/console.h"
#include "cli/request.h"

namespace firesteel::cli {

Report run(const Request& request);
Report inspect(const Request& request);
Report bench(const Request& request);
Report explain(const Request& request);
Report build(const Request& request);

}  // namespace firesteel::cli
