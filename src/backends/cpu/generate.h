// From a kernel to vector code, in two steps: choose a schedule, and emit it.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/problem.h"
#include "backends/schedule.h"
#include "backends/vector_ir/function.h"

namespace firesteel::cpu {

Schedule choose_schedule(const Problem& problem);
// Others that differ from it in one decision, and in what follows from that.
std::vector<Schedule> neighbours(const Problem& problem, const Schedule& schedule);

struct GeneratedKernel {
  // It takes the buffers of the kernel's signature, but for rows, which are in its scratch memory.
  vector_ir::Function function;
  std::vector<vector_ir::Function> subroutines;  // Those of equal name are equal.
  Workload workload;
  Size scratch_bytes;
};

// Every function's name starts with `prefix`.
GeneratedKernel emit(const Problem& problem, const Schedule& schedule, const std::string& prefix,
                     const std::string& name, bool runs_once);

}  // namespace firesteel::cpu
