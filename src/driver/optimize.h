#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace firesteel {

// The rewrites alone: a graph that `loop::lower` takes.
Graph optimize(const Graph& graph, const Target& target);

}  // namespace firesteel
