#pragma once

#include "backends/target/target.h"
#include "ir/graph/graph.h"

namespace firesteel {

// The rewrites alone: a graph that `loop::lower` takes.
Graph optimize(const Graph& graph, const Target& target, bool rounds_to_bfloat16 = false);

}  // namespace firesteel
