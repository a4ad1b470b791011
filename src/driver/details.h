// What a report needs to know of a compiled graph, beside its plan.
#pragma once

#include "driver/generate_program.h"
#include "loop/kernel.h"
#include "target/target.h"

namespace firesteel {

struct Details {
  Target target;
  int operator_count = 0;  // Of those that the graph's results depend on.
  loop::Program loops;     // A kernel for each step of the main plan.
  GeneratedProgram code;
};

}  // namespace firesteel
