// Computes 3 x 3 convolutions with frozen weights by Winograd's method: a block of 2 x 2 results
// takes 16 products of transformed pixels and weights in place of 36, and one of 4 x 4 takes 36 in
// place of 144. The result differs by rounding, which larger blocks would multiply. Short
// convolutions of a signal are treated likewise. winograd_guard.h deals with extreme pixels.
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph use_winograd(const Graph& graph, const CostModel& costs);

}  // namespace firesteel::rewrite
