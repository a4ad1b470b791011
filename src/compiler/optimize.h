#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "passes/rewrite/rounding.h"

namespace firesteel {

// The rewrites alone: a graph that `make_kernels` takes.
Graph optimize(const Graph& graph, const CostModel& costs, Rounding rounding = Rounding::Exact);

}  // namespace firesteel
