// Chooses schedules by timing them. Every block size and task count follows from the Target, so a
// candidate is a Target that overstates or understates the caches or the cores. The whole program
// runs under each, so that a kernel finds the caches as it will in a real call.
#pragma once

#include <vector>

#include "compiler/compile.h"
#include "ir/loop/kernel.h"

namespace firesteel {

// For each kernel, the Target to generate it for; nothing if the graph cannot run on zeros. The
// choices are kept in the disk cache.
std::vector<Target> tune_schedules(const Graph& graph, const loop::Program& program,
                                   const Target& target, const Options& options);

}  // namespace firesteel
