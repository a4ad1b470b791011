// The state that the files of the layout pass share. Nodes are visited in order, so a value is laid
// out once the places of all that it reads are known.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/cost_model.h"
#include "ir/loop/layout_plan.h"
#include "ir/loop/value_reader.h"
#include "passes/layout/storage.h"

namespace firesteel::loop {

class LayoutPlanner {
 public:
  LayoutPlanner(const Graph& graph, const CostModel& costs);
  LayoutPlan run() &&;
  std::vector<Shape> natural_output_strides() &&;

 private:
  // A value as a kernel of its own would read it.
  struct Probe {
    Shape index;
    TermRef term;

    Axes natural_order() const { return loop::natural_order(term, index); }
  };

  // choose_layouts.cpp: values.
  Probe probe(NodeId id, std::optional<int> innermost = {});
  // What probing does on the side, for a value whose term has no bearing on any layout.
  void place_tables_in(NodeId id);
  Placement allocate(const Type& type, const Axes& order);
  void bind(NodeId id, Placement placement);
  // The value in a new buffer, in its natural order.
  Placement copy(NodeId id) { return copy_in_order(id, probe(id).natural_order()); }
  // The tables in it must have been placed.
  Placement copy_in_order(NodeId id, const Axes& order);
  // The value with strides, copied only if it has none, or if `fastest` is not its contiguous axis.
  // A factor of a product stays in the 16 bits that it is widened from, if the back end reads
  // those.
  Placement strided(NodeId id, std::optional<int> fastest = {}, bool is_factor = false);
  void compute(LayoutPlan::Compute step);
  void place_if_stored(NodeId id);
  void place_concatenation(NodeId id);
  void place_output(int position);

  // place_operands.cpp: primitives that need their operands to lie in a certain way.
  bool is_view_of_memory(NodeId id) const;
  Placement place_table(NodeId gather, std::optional<int> followed_axis);
  std::optional<Placement> place_weights(NodeId id);
  std::optional<Placement> place_heads(NodeId id);
  std::optional<Placement> place_bias(NodeId id);
  Placement allocate_result(const Node& node, const Type& type);
  // The 16-bit floats that all readers of a value round it to, if they do. Their casts are then no
  // longer stored, as the value is stored so.
  std::optional<DType> take_over_rounding(NodeId id);
  // Gives the step its result, and the scales of its groups if it has any.
  void finish_product(LayoutPlan::Compute step);
  void place_matmul(NodeId id);
  bool sums_along_taps(const Node& convolution, const std::optional<Placement>& weights);
  void place_convolution(NodeId id);
  void place_attention(NodeId id);
  void place_sort(NodeId id);

  // place_control.cpp: routines, and what the plan does between kernels.
  Placement in_memory(NodeId id, bool in_row_major_order);
  void place_opaque(NodeId id);

  // place_writes.cpp: changes in place.
  Placement take_over_base(NodeId id);
  void place_insertion(NodeId id);
  void place_scatter(NodeId id);
  void place_updates();

  const Node& node(NodeId id) const { return graph_.nodes[id]; }

  const Graph& graph_;
  const CostModel& costs_;
  Storage storage_;
  LayoutPlan plan_;
  ValueReader values_;
  std::vector<bool> inlines_gather_;
  std::map<NodeId, std::vector<Placement>> results_;  // Of the nodes that have several.
  // Those that `strided` made.
  std::map<std::tuple<NodeId, std::optional<int>, DType>, Placement> copies_;
};

}  // namespace firesteel::loop
