// Finds the products that are worth computing as ir/graph/pairing.h says.
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// For float32 matmuls, and pointwise or strided convolutions, with frozen weights, where the back
// end wants it.
Graph pair_products(const Graph& graph, const CostModel& costs);

}  // namespace firesteel::rewrite
