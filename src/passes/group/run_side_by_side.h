// Lets short kernels that do not depend on each other share one barrier, as the products for
// queries, keys and values can. Each keeps its weights and its epilogue, and threads divide the
// tasks of all.
#pragma once

#include "backends/cost_model.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

// A kernel may move up past a few others, to join such a group.
Program run_side_by_side(Program program, const CostModel& costs);

}  // namespace firesteel::loop
