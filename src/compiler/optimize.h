#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "passes/rewrite/rounding.h"
#include "passes/rewrite/store_rounded.h"

namespace firesteel {

// The rewrites alone: a graph that `make_kernels` takes. With `stored`, rounded weights are inputs.
Graph optimize(const Graph& graph, const CostModel& costs, Rounding rounding = Rounding::Exact,
               rewrite::StoredWeights* stored = nullptr);

}  // namespace firesteel
