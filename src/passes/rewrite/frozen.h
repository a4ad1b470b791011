#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// For each node, whether it is the same in every run: it depends on no live input and on no size
// parameter.
std::vector<bool> frozen_nodes(const Graph& graph);

}  // namespace firesteel::rewrite
