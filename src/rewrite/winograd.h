// Computes 3 x 3 convolutions with frozen weights by Winograd's F(2 x 2, 3 x 3): each block of four
// results takes 16 products of transformed pixels and weights, in place of 36. The result differs
// by rounding. Larger blocks would save more, but their transforms multiply the rounding error.
#pragma once

#include "graph/graph.h"

namespace firesteel::rewrite {

Graph use_winograd(const Graph& graph);

}  // namespace firesteel::rewrite
