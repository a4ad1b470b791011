// From a rewritten graph to fused kernels, one pass after the other.
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"

namespace firesteel {

// Softmax, log-softmax and normalize must have been expanded.
loop::Program make_kernels(const Graph& graph, const CostModel& costs);

// Links kernels that can do without the barrier between them. Their steps then run only together.
loop::Program group_kernels(loop::Program program, const CostModel& costs);

}  // namespace firesteel
