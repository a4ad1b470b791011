// What a report needs to know of a compiled graph, beside its plan.
#pragma once

#include <memory>
#include <vector>

#include "compiler/check_instructions.h"
#include "compiler/schedule_program.h"

namespace firesteel {

struct Details {
  std::shared_ptr<const Backend> backend;
  int operator_count = 0;  // Of those that the graph's results depend on.
  loop::Program loops;     // A kernel for each step of the main plan.
  Schedules schedules;
  std::vector<Launch> launches;  // For each distinct kernel.
  std::shared_ptr<const Module> code;
  std::vector<DotUse> dots;
};

}  // namespace firesteel
