// From a graph to fused kernels. Softmax, log-softmax and normalize must have been expanded.
#pragma once

#include "graph/graph.h"
#include "loop/kernel.h"

namespace firesteel::loop {

Program lower(const Graph& graph);

}  // namespace firesteel::loop
