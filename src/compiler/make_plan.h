// Ties kernels and the memory plan into what the runtime runs.
#pragma once

#include "compiler/generate_program.h"
#include "runtime/plan/program.h"

namespace firesteel {

// There is a step for each kernel, still without its function. The plan's arguments are the graph's
// inputs and then its outputs.
runtime::Plan make_plan(const Graph& graph, const loop::Program& program,
                        const GeneratedProgram& generated);

}  // namespace firesteel
