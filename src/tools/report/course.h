// The way that a run has taken through a plan's branches and loops.
#pragma once

#include <string>
#include <vector>

#include "tools/report/profile.h"

namespace firesteel::report {

// Gives the run a value for every parameter, and its counts of steps if it has none: a step that
// took time has then run in each round of the loops around it.
void complete_run(Run& run, const runtime::Plan& plan);

// A line for each loop, branch and size from data that it came to, which starts with its source.
std::vector<std::string> describe_course(const Run& run, const runtime::Plan& plan);

}  // namespace firesteel::report
