// Ties kernels and the memory plan into what the runtime runs.
#pragma once

#include <span>

#include "compiler/compile.h"
#include "compiler/machine_code.h"
#include "compiler/schedule_program.h"

namespace firesteel {

// There is a step for each kernel, and `launches` has one for each distinct kernel. The plan's
// arguments are the graph's inputs and then its outputs.
UnlinkedPlan make_plan(const Graph& graph, const loop::Program& program, const Schedules& schedules,
                       std::span<const Launch> launches);

runtime::Program link(UnlinkedPlan unlinked, const MachineCode& machine);

}  // namespace firesteel
