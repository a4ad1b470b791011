// A float32 matmul whose right operand is worked out from bytes does that as it reads them, so the
// floats are never in memory.
//
//   matmul(x, (float(bytes) - broadcast(zeros)) * broadcast(scales))
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"

namespace firesteel {

// The bytes, if `node` is such a matmul. The first operands lead there from its right one.
std::optional<NodeId> quantized_weights_of(const Graph& graph, const Node& node);

// Which nodes lie between some matmul and its bytes.
std::vector<bool> dequantizing_nodes(const Graph& graph);

}  // namespace firesteel
