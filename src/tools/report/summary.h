// A report in a screenful of text, and in JSON.
#pragma once

#include <string>
#include <vector>

#include "tools/report/report.h"

namespace firesteel::report {

// What was measured on what, such as "float32[1, 3] on 2 threads of znver3".
std::string describe_setting(const Report& report);
// The stages that took any time to speak of, the longest first.
std::vector<StageTime> main_stages(const Report& report);

// Names from the model reach no terminal as commands.
std::string summarize(const Report& report);

std::string to_json(const Report& report);

}  // namespace firesteel::report
