// Folds frozen per-channel arithmetic, such as an evaluated batch norm, into the convolution before
// it. The result differs by rounding. It expects a simplified graph.
//
//   (convolution(x, w) + b) * scale + shift   ->   convolution(x, w * scale) + (b * scale + shift)
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph fold_scales(const Graph& graph);

}  // namespace firesteel::rewrite
