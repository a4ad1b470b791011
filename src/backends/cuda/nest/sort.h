// A merge sort by ranks. In each grid a thread takes one key, counts those that precede it in the
// sorted runs of its group, and writes it there. The last grid merges all the runs that are left,
// so any number of grids sorts any length.
#pragma once

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

Schedule choose_sort(const Problem& problem);
void emit_sort(Step& step, const Problem& problem, const Schedule& schedule);

}  // namespace firesteel::cuda
