// What a report needs to know of a compiled graph, beside its plan.
#pragma once

#include "backends/target/target.h"
#include "compiler/generate_program.h"
#include "ir/loop/kernel.h"

namespace firesteel {

struct Details {
  Target target;
  int operator_count = 0;  // Of those that the graph's results depend on.
  loop::Program loops;     // A kernel for each step of the main plan.
  GeneratedProgram code;
};

}  // namespace firesteel
