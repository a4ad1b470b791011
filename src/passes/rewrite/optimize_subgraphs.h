// Rewrites the graphs inside branches and loops, and moves work out of them.
//
//   loop { h = tanh(h x w) }   ->   p = pack(w); loop { h = tanh(h x p) }
//
// To a loop's body, what does not change from round to round is as good as frozen. To a branch only
// that is which is frozen outside, since the arm may not run.
#pragma once

#include <functional>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph optimize_subgraphs(Graph graph, const std::function<Graph(const Graph&)>& optimize);

}  // namespace firesteel::rewrite
