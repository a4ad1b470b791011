// The type rules of the primitives. A breach throws an Error of kind Invalid that names the node.
// Sizes that differ in form but may be equal are accepted: the front end's guards vouch for them.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/size/truth.h"

namespace firesteel {

// `node`'s operands must already be in `graph`.
void verify(const Graph& graph, const Node& node);
void verify(const Graph& graph);

// `verify` refuses symbolic sizes only if they can never fit. This is what makes those of a
// verified node fit, as far as their ranges do not prove it.
std::vector<SizeCondition> size_conditions(const Graph& graph, const Node& node);

}  // namespace firesteel
