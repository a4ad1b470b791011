// From a program's kernels to their schedules, and from those to code. Equal kernels, as of
// repeated layers, are scheduled and emitted once.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "ir/loop/kernel.h"

namespace firesteel {

struct ScheduledKernel {
  int kernel;  // The first of its kind in the program.
  Schedule schedule;
};

struct Schedules {
  std::vector<ScheduledKernel> distinct;
  std::vector<int> of_kernel;  // Positions among those.
};

Schedules choose_schedules(const loop::Program& program, const Backend& backend);

// A line for each distinct kernel.
std::string to_string(const Schedules& schedules, const loop::Program& program);

// Gives a launch for each distinct kernel. Their names start with `prefix`.
std::vector<Launch> emit_program(Module& code, const loop::Program& program,
                                 const Schedules& schedules, std::string_view prefix = "",
                                 bool runs_once = false);

}  // namespace firesteel
