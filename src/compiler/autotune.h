// Improves schedules by timing them. Each kernel that matters has a beam of its fastest schedules,
// whose neighbours are tried until none gains or the time is up. The whole program runs for each
// trial, so that a kernel finds the caches as it will in a real call.
#pragma once

#include "compiler/options.h"
#include "compiler/schedule_program.h"
#include "ir/graph/graph.h"

namespace firesteel {

// The winners are kept in the disk cache. A graph that cannot run on made-up arguments keeps those
// `chosen`.
Schedules tune_schedules(const Graph& graph, const loop::Program& program, Schedules chosen,
                         const Options& options);

}  // namespace firesteel
