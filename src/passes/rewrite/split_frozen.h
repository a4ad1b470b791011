// Moves the work on frozen inputs into a graph that runs once.
//
//   x + broadcast(exp(w))   ->   prepare: p = exp(w)   main: x + broadcast(p)
//
// Views, widening casts, a product's dequantisation and what depends on no frozen input stay in
// `main`, since storing them would cost more memory traffic than it saves; so do values far larger
// than their sources.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

struct Split {
  // Takes the original inputs and then the prepared values.
  Graph main;
  // Takes the original inputs, and gives the prepared values, contiguous. It has no parameters:
  // inputs that are not frozen are there only to keep the positions, and have no axes.
  Graph prepare;
  // For each prepared value, the inputs that it is computed from, in order of first use.
  std::vector<std::vector<int>> sources;
  // For each prepared value, how it is computed from those, whatever graph it came from.
  std::vector<std::string> recipes;
};

// Gives these frozen nodes, as Split::prepare does.
Graph graph_of_frozen(Graph graph, std::span<const NodeId> values);

// Frozen nodes that are in `must_store` or are materialized are prepared whenever `main` reads
// them.
Split split_frozen(const Graph& graph, std::span<const NodeId> must_store = {});

}  // namespace firesteel::rewrite
