// Gives the term for one element of a graph's value: a load if the value has a place in memory, and
// otherwise its formula, down to the values that have one. Views become index arithmetic.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"
#include "ir/loop/layout.h"

namespace firesteel::loop {

// Whether the term casts 16-bit floats to float32.
bool is_widened(const Term& term);
// A cast, which may undo such a widening.
TermRef cast_term(DType dtype, const TermRef& term);

class ValueReader {
 public:
  // Where a gather finds its table. See LayoutPlan::tables.
  using FindTable = std::function<Placement(NodeId gather, std::optional<int> followed_axis)>;

  // `buffers` may grow while this reads.
  ValueReader(const Graph& graph, const std::vector<Buffer>& buffers, FindTable find_table);

  void bind(NodeId id, Placement placement) { placements_[id] = std::move(placement); }
  const std::optional<Placement>& placement_of(NodeId id) const { return placements_[id]; }

  // `innermost` is the axis of the reader's innermost loop, if that is already settled.
  TermRef read(NodeId id, const Shape& index, std::optional<int> innermost = {});
  // From `placement` if there is one.
  TermRef read_from(const std::optional<Placement>& placement, NodeId id, const Shape& index);
  TermRef element(const Placement& placement, const Shape& index) const;
  // The update of a scatter at `index`, and where it goes in `base`.
  Store read_update(const Node& scatter, const Placement& base, const Shape& index);

  // Gives its position.
  int add_fault(const Node& node, ErrorKind kind, const std::string& message);
  // What the checks in the terms so far refer to.
  std::vector<Fault> take_faults() { return std::move(faults_); }

 private:
  // The terms made so far for one reader, by node and index.
  struct Known {
    Shape index;
    TermRef term;
  };
  struct Memo {
    std::unordered_map<NodeId, std::vector<Known>> known;
    std::optional<Size> innermost;  // A counter.
  };

  TermRef recall(NodeId id, const Shape& index, Memo& memo);
  TermRef compute(NodeId id, const Shape& index, Memo& memo);
  TermRef compute_elementwise(const Node& node, const Shape& index, Memo& memo);
  TermRef compute_padding(const Node& node, const Shape& index, Memo& memo);
  TermRef compute_gather(NodeId id, const Shape& index, Memo& memo);
  TermRef compute_halves(const Node& node, const Shape& index, Memo& memo);
  // The element of `placement` that the node's operands from `first_index` on point to.
  TermRef indexed(const Node& node, const Placement& placement, int first_index, const Shape& index,
                  Memo& memo);

  const Shape& shape_of(NodeId id) const { return graph_.nodes[id].type.shape; }

  const Graph& graph_;
  const std::vector<Buffer>& buffers_;
  FindTable find_table_;
  std::vector<std::optional<Placement>> placements_;
  std::vector<Fault> faults_;
};

}  // namespace firesteel::loop
