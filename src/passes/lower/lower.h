// From a graph to fused kernels. Softmax, log-softmax and normalize must have been expanded.
#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

Program lower(const Graph& graph);

// For each output, strides without gaps in the order in which it is computed. With these it is
// written straight to its place.
std::vector<Shape> natural_output_strides(const Graph& graph);

}  // namespace firesteel::loop
