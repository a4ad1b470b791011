// Makes a graph of its own of what is recorded on some numbers, for a kernel to compute in place.
// Only the elements that the results need are computed. What does not depend on the numbers stays
// outside, and is captured.
//
//   (table * 2)[i][j] + 1   ->   gather(captured0, i, j) + 1, with captured0 = table * 2
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "frontends/aten/values.h"

namespace firesteel::aten {

class ScalarFormulas {
 public:
  explicit ScalarFormulas(Graph& outer);

  // A number in the outer graph that stands for the next input. These come before all outputs.
  Value add_argument(DType dtype);
  // `result` has no axes. It takes over the checks on the arguments that were made since the last.
  // Throws Error(Unsupported) for what is no formula, such as a sort or a long sum.
  void add_output(Value result);

  struct Finished {
    Graph graph;
    Values captured;  // What its inputs after the arguments stand for.
  };
  Finished finish() &&;

 private:
  bool depends_on_arguments(NodeId id);
  bool is_in_memory(NodeId id);
  Value position(const Size& size);
  Value element(NodeId id, const Values& index);
  Value compute(NodeId id, const Values& index);
  Value read_captured(NodeId id, const Values& index);
  Values index_through_view(const Node& view, const Values& index);
  Values index_through_reshape(const Shape& from, const Shape& to, const Values& index);
  Value combine(NodeId id, Primitive combiner, Axes axes, Values index);
  Value choose_piece(const Node& concatenation, Values index);

  Graph& outer_;
  Graph inner_;
  std::size_t first_check_;
  NodeId first_node_;
  std::vector<bool> depends_;  // From that node on.
  std::map<std::pair<NodeId, std::vector<NodeId>>, Value> elements_;
  std::map<NodeId, Value> inputs_;
  Values captured_;
};

}  // namespace firesteel::aten
