// What passes share: copying a graph with changes, and dropping what nothing needs.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// Gives the value in `fresh` that stands for a node of the old graph, or nothing to have the node
// copied as it is. Nodes that it adds take the old node's source.
using Rewrite = std::function<std::optional<Value>(Graph& fresh, NodeId old_id,
                                                   std::span<const Value> new_operands)>;

// Calls `rewrite` on each live node but the inputs, in order. Every input keeps its position. The
// result holds no dead node. Outputs that `rewrite` adds come after the old ones.
Graph rebuild(const Graph& old, const Rewrite& rewrite);

// Which nodes a root depends on. Inputs always count.
std::vector<bool> live_nodes(const Graph& graph);
Graph remove_dead_nodes(Graph graph);

inline Value operand_of(Value x, int position) { return {x.graph, x.node().operands[position]}; }
inline Value without_broadcast(Value x) {
  return x.node().primitive == Primitive::Broadcast ? operand_of(x, 0) : x;
}

// How often each node is an operand or a root.
std::vector<int> count_uses(const Graph& graph);

}  // namespace firesteel::rewrite
