#pragma once

#include "tools/cli/console.h"
#include "tools/cli/request.h"

namespace firesteel::cli {

Report run(const Request& request);
Report inspect(const Request& request);
Report bench(const Request& request);
Report explain(const Request& request);
Report build(const Request& request);

}  // namespace firesteel::cli
