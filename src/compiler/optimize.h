#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel {

// The rewrites alone: a graph that `make_kernels` takes.
Graph optimize(const Graph& graph, const CostModel& costs, bool rounds_to_bfloat16 = false);

}  // namespace firesteel
