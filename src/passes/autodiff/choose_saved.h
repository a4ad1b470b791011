// Chooses which values the forward pass hands to the backward pass, which computes the rest again.
//
// It is a minimum cut, by the back end's prices, between what must not be computed twice and what
// the backward pass reads. Whatever follows cheaply from the inputs, such as a dropout mask from
// its seed, is free.
//
//   c = convolution(x, w);  y = relu(c * scale + shift)   ->   saves c alone
#pragma once

#include <utility>
#include <vector>

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel::autodiff {

// Both passes as one simplified graph. The upstreams follow the inputs of the forward pass, and the
// gradients follow its outputs.
struct Joint {
  Graph graph;
  int input_count;
  int output_count;
  std::vector<std::pair<int, int>> checkpoints;  // As in Wanted.

  // The same nodes under the same numbers, with only the forward pass's inputs and outputs.
  Graph forward() const;
};

struct Choice {
  // For each node, whether it can only be computed in the backward pass.
  std::vector<bool> is_late;
  // For each node, whether the backward pass takes it from the forward pass, should it need it.
  std::vector<bool> is_handed_over;
  // For each node, an output of the forward pass that holds its elements, or -1. The output is the
  // node itself, perhaps reshaped and permuted.
  std::vector<int> output_of;
};

Choice choose_saved(const Joint& joint, const CostModel& costs);

}  // namespace firesteel::autodiff
