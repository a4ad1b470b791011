// Reverse-mode differentiation of whole graphs.
//
//   y = sin(x w)   ->   forward(x, w) = y, t  with t = x w
//                       backward(x, w, t, dy) = dt w^T, x^T dt  with dt = dy cos(t)
#pragma once

#include <utility>
#include <vector>

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel::autodiff {

// Positions in Graph::inputs and Graph::outputs, all of float dtypes.
struct Wanted {
  std::vector<int> inputs;   // Those that need a gradient.
  std::vector<int> outputs;  // Those that bring one, called their upstream.
  // Nodes from as_variable whose gradients a run may ask for. It may also divert such a gradient,
  // which then goes no further. Where inputs are numbered, the taps follow the graph's own.
  std::vector<NodeId> taps;
  // The first and the end of each run of Graph::sources whose nodes are a checkpoint: only those
  // that are read outside it may be saved, and the backward pass computes the others again.
  std::vector<std::pair<int, int>> checkpoints;
  // Those of `inputs` that are matrices whose gradient passes through just one gather of whole
  // rows. Each gets two outputs instead: the rows' indices as [1, count], and their gradients as
  // [count, columns]. Neither takes time in proportion to the matrix.
  std::vector<int> tables;
};

// A graph whose last inputs are one upstream for each of Wanted::outputs, with that output's
// strides, and whose outputs are gradients. It has no updates and no frozen inputs, and takes the
// parameters of the original. Strides at its boundary may be changed before it is compiled.
// If the original finds sizes, they are parameters too: pass the first `parameter_count` of the
// forward run's given and found ones.
// With taps, a gate for each follows the upstreams, until `for_request` takes them out.
struct Gradients {
  Graph graph;
  // The inputs of the original that come first among the inputs of `graph`, in this order.
  std::vector<int> reads;
  // The input of the original that each output is the gradient of. One that no wanted output
  // depends on is left out. A gradient has its input's strides if those leave no gaps.
  std::vector<int> inputs;
};

// The two halves of a training step.
struct Passes {
  // The original, with `saved_count` more outputs. Their strides leave no gaps.
  Graph forward;
  int saved_count = 0;
  // Inputs: `backward.reads`, `kept_outputs`, the saved values, the upstreams. It reads no input
  // that `forward` updates.
  Gradients backward;
  std::vector<int> kept_outputs;  // Outputs of the original.
};

// Saves as few bytes as it can without computing a product twice, outside the checkpoints.
Passes differentiate(const Graph& graph, const Wanted& wanted, const CostModel& costs);

// The gradients from the inputs alone, as they were before any update. Unlike Passes::backward,
// this graph can be differentiated again, to any order.
// It reads the taps at the positions `given` like inputs, and computes the others again.
Gradients gradient_graph(const Graph& graph, const Wanted& wanted,
                         const std::vector<int>& given = {});

// What one run of a backward pass has, and what it is to give.
struct Request {
  std::vector<bool> present;   // For each of Wanted::outputs, whether its upstream has arrived.
  std::vector<bool> diverted;  // For each tap.
  std::vector<int> taps;       // Those whose gradients it gives. If none, it gives the inputs'.
};

// `gradients`, which are those of `graph`, without the upstreams that are absent and the work that
// depends on them alone. A gradient that no present upstream leads to is left out.
Gradients for_request(const Graph& graph, const Wanted& wanted, Gradients gradients,
                      const Request& request);

// One graph for both passes. Inputs: those of `graph`, whose only wanted output must have one
// element. Outputs: those of `graph`, then a gradient for each of Wanted::inputs, zeros if need be.
// It can be differentiated again.
Graph value_and_gradients(const Graph& graph, const Wanted& wanted);

}  // namespace firesteel::autodiff
