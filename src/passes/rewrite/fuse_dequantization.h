// Static int8: a product of two dequantised operands is taken on their integers, exactly, and
// scaled afterwards.
//
//   matmul(float(a - za) * sa, float(b - zb) * sb)   ->   float(matmul(a - za, b - zb)) * sa * sb
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// `packing` is Pairs, or the Quads for which the target has an instruction. Without one, products
// of whole bytes could overflow 16 bits.
Graph fuse_dequantization(const Graph& graph, Packing packing);

}  // namespace firesteel::rewrite
