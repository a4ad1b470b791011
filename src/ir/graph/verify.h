// The type rules of the primitives. A breach throws an Error of kind Invalid that names the node.
// Sizes that differ in form but may be equal are accepted: the front end's guards vouch for them.
#pragma once

#include "ir/graph/graph.h"

namespace firesteel {

// `node`'s operands must already be in `graph`.
void verify(const Graph& graph, const Node& node);
void verify(const Graph& graph);

}  // namespace firesteel
