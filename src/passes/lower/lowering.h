// The state that the lower*.cpp files share. Nodes are visited in order; each stored one becomes a
// kernel whose term has the unstored ones inlined.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"
#include "ir/loop/layout.h"
#include "passes/fuse/fuse.h"
#include "passes/lower/storage.h"

namespace firesteel::loop {

class Lowering {
 public:
  explicit Lowering(const Graph& graph);
  Program run() &&;
  std::vector<Shape> natural_output_strides() &&;

 private:
  // The terms made so far for one kernel, by node and index.
  struct Known {
    Shape index;
    TermRef term;
  };
  struct Memo {
    std::unordered_map<NodeId, std::vector<Known>> known;
    std::optional<Size> fastest;  // The kernel's innermost counter, if that is already settled.
  };

  // lower_terms.cpp: reading values.
  TermRef read(NodeId id, const Shape& index);
  TermRef read(NodeId id, const Shape& index, Memo& memo);
  TermRef compute(NodeId id, const Shape& index, Memo& memo);
  TermRef compute_elementwise(const Node& node, const Shape& index, Memo& memo);
  TermRef compute_padding(const Node& node, const Shape& index, Memo& memo);
  TermRef compute_gather(const Node& node, const Shape& index, Memo& memo);
  TermRef compute_halves(const Node& node, const Shape& index, Memo& memo);
  // The element of `placement` that the node's operands from `first_index` on point to.
  TermRef indexed(const Node& node, const Placement& placement, int first_index, const Shape& index,
                  Memo& memo);
  TermRef element(const Placement& placement, const Shape& index) const;
  int add_fault(const Node& node, ErrorKind kind, const std::string& message);

  // lower.cpp: storing them.
  void store(NodeId id);
  Placement allocate(const Type& type, const Axes& order);
  // The value in a new buffer, in its natural order if none is given.
  Placement copy(NodeId id, const std::optional<Axes>& order = {});
  // The value with strides, copied only if it has none, or if `fastest` is not its contiguous axis.
  Placement strided(NodeId id, std::optional<int> fastest = {});
  // Node `id` as a part of node `whole`.
  void write(NodeId id, NodeId whole, const Placement& placement, Coverage coverage);
  void add_map(Kernel kernel, const Shape& index, Store store, Coverage coverage);
  Kernel new_kernel(NodeId id) const;
  void store_concatenation(NodeId id);
  void write_output(int position);
  void evaluate_for_faults(NodeId id);

  // lower_writes.cpp: changing them in place.
  Placement take_over_base(NodeId id);
  bool reads_other_elements(NodeId id, const Placement& placement);
  void store_insertion(NodeId id);
  void store_scatter(NodeId id);
  void write_updates();

  // lower_reductions.cpp
  void store_reduction(NodeId id);
  void store_estimated_sum(NodeId id);
  void store_scan(NodeId id);
  void store_sort(NodeId id);

  // lower_products.cpp
  TermRef read_weights(NodeId id, const Shape& index);
  void read_scales(const Node& own, const Shape& left_index, const Shape& conditions,
                   const Shape& right_index, Product& product);
  void add_product(NodeId id, Kernel kernel, const Shape& index, const Axes& order);
  void store_matmul(NodeId id);
  void store_convolution(NodeId id);

  // lower_attention.cpp
  TermRef read_bias(NodeId id, const Shape& index);
  TermRef read_heads(NodeId id, const Shape& index);
  void store_attention(NodeId id);

  const Node& node(NodeId id) const { return graph_.nodes[id]; }

  const Graph& graph_;
  Storage storage_;
  Program program_;
  Fuser fuser_{program_};
  std::vector<std::optional<Placement>> placements_;
  std::map<NodeId, std::vector<Placement>> results_;  // Of the nodes that have several.
  std::map<std::pair<NodeId, std::optional<int>>, Placement> copies_;  // Those that `strided` made.
};

}  // namespace firesteel::loop
