#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// For each node, whether it is the same in every run: it depends on no live input and on no size
// parameter.
std::vector<bool> frozen_nodes(const Graph& graph);
// Whether the values are the same in every run, however often a broadcast repeats them.
bool repeats_frozen(const Graph& graph, const std::vector<bool>& frozen, NodeId id);

}  // namespace firesteel::rewrite
