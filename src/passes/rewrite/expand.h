// Writes softmax and norms as reductions and elementwise work, which fuse with their neighbours.
//
//   softmax(x)   ->   e = exp(x - max(x));  e * (1 / sum(e))
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// Expands Softmax, LogSoftmax and Normalize. Attention stays whole.
Graph expand_composites(const Graph& graph);

}  // namespace firesteel::rewrite
