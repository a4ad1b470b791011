// What the files of the simplify pass share.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// Adds nodes to a graph in their simplest form, each computation once.
class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : graph_(graph) {}

  NodeId add(Node node);

  // The reference lasts until the next node is added.
  const Node& operator[](NodeId id) const { return graph_.nodes[id]; }
  // The value of every element, if the node is a constant.
  std::optional<Number> known(NodeId id) const;

  NodeId constant(Type type, Number number);
  // A node with the dtype of its first operand.
  NodeId derive(Primitive primitive, std::vector<NodeId> operands, Shape shape,
                Attributes attributes = {});
  NodeId reshape(NodeId x, Shape shape) {
    return derive(Primitive::Reshape, {x}, std::move(shape));
  }
  NodeId broadcast(NodeId x, Shape shape) {
    return derive(Primitive::Broadcast, {x}, std::move(shape));
  }
  NodeId permute(NodeId x, Axes axes);
  NodeId slice(NodeId x, Shape starts, Shape steps, Shape shape);

 private:
  Graph& graph_;
  std::unordered_multimap<std::uint64_t, NodeId> by_hash_;
};

// Each set of rules gives a simpler node that computes the same as `node`, if it knows one. `node`
// is not in the graph; its operands are, and have been simplified.
using Simpler = std::optional<NodeId>;
Simpler simplify_elementwise(Simplifier& graph, const Node& node);
Simpler simplify_view(Simplifier& graph, const Node& node);
Simpler simplify_structured(Simplifier& graph, const Node& node);
Simpler simplify_by_indices(Simplifier& graph, const Node& node);

// Of an attention or its gradient.
Node without_bias(Node attention);
bool is_empty(const Type& type);
// Whether computing this node, its operands aside, can raise a fault.
bool can_fault(const Node& node);

}  // namespace firesteel::rewrite
