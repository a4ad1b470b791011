// From a kernel to grids, in two steps: choose a schedule, and emit it.
#pragma once

#include <vector>

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

Schedule choose_schedule(const Problem& problem);
std::vector<Schedule> neighbours(const Problem& problem, const Schedule& schedule);
void emit(Step& step, const Problem& problem, const Schedule& schedule);

}  // namespace firesteel::cuda
