// From a rewritten graph to fused kernels, one pass after the other.
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"

namespace firesteel {

// Softmax, log-softmax and normalize must have been expanded.
loop::Program make_kernels(const Graph& graph, const CostModel& costs);

}  // namespace firesteel
