// Improves schedules by timing them. Each kernel that matters moves to its fastest neighbour, and
// then once more. The whole program runs for each trial, so that a kernel finds the caches as it
// will in a real call.
#pragma once

#include "compiler/options.h"
#include "compiler/schedule_program.h"
#include "ir/graph/graph.h"

namespace firesteel {

// The winners are kept in the disk cache. A graph that cannot run on zeros keeps those `chosen`.
Schedules tune_schedules(const Graph& graph, const loop::Program& program, Schedules chosen,
                         const Options& options);

}  // namespace firesteel
