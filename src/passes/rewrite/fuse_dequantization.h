// Keeps what a model has quantised in bytes. A product of two dequantised operands is taken on
// their integers, exactly, and scaled afterwards:
//
//   matmul(float(a - za) * sa, float(b - zb) * sb)   ->   float(matmul(a - za, b - zb)) * sa * sb
//
// Frozen weights may have a zero point and a scale for each group. If only the weights are bytes,
// they get the shortest form that ir/graph/quantized_weights.h describes. A gather picks its bytes
// first, and dequantises only those.
#pragma once

#include "ir/graph/dot.h"
#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// The instructions are the back end's for Factors::AnyBytes and Factors::Int16.
Graph fuse_dequantization(const Graph& graph, const Dot& of_bytes, const Dot& of_int16);

}  // namespace firesteel::rewrite
