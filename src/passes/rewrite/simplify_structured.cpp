// Rules for rearrangements, reductions and products, mostly on empty or constant operands.
#include <algorithm>
#include <utility>

#include "passes/rewrite/simplifier.h"

namespace firesteel::rewrite {
namespace {

// Attributes compare numbers by their bits, which tells the two zeros apart.
bool are_one_constant(const Simplifier& graph, std::span<const NodeId> ids) {
  return std::ranges::all_of(ids, [&](NodeId id) {
    return graph.known(id) && graph[id].attributes == graph[ids[0]].attributes;
  });
}

Simpler simplify_insert(Simplifier& graph, const Node& node) {
  const NodeId base = node.operands[0];
  const Node& part = graph[node.operands[1]];
  if (is_empty(part.type) || are_one_constant(graph, node.operands)) return base;
  // Steps are positive, so a part of the same shape covers everything.
  if (part.type == node.type) return node.operands[1];
  if (part.primitive == Primitive::Slice && part.operands[0] == base &&
      part.attributes == node.attributes) {
    return base;
  }
  const Node& earlier = graph[base];
  if (earlier.primitive == Primitive::Insert && earlier.attributes == node.attributes &&
      graph[earlier.operands[1]].type == part.type) {
    return graph.derive(Primitive::Insert, {earlier.operands[0], node.operands[1]}, node.type.shape,
                        node.attributes);
  }
  return std::nullopt;
}

Simpler simplify_concatenation(Simplifier& graph, const Node& node) {
  std::vector<NodeId> pieces = node.operands;
  std::erase_if(pieces, [&](NodeId piece) { return is_empty(graph[piece].type); });
  if (pieces.empty() || are_one_constant(graph, pieces)) {
    return graph.constant(node.type, pieces.empty() ? Number{} : *graph.known(pieces[0]));
  }
  if (pieces.size() == 1) return pieces[0];
  if (pieces.size() == node.operands.size()) return std::nullopt;
  return graph.derive(Primitive::Concatenate, std::move(pieces), node.type.shape, node.attributes);
}

Simpler simplify_reduction(Simplifier& graph, const Node& node) {
  const Type& operand = graph[node.operands[0]].type;
  const Primitive combiner = node.get<ReduceAttributes>().combiner;
  if (is_empty(operand)) return graph.constant(node.type, identity_of(combiner, operand.dtype));
  if (operand == node.type) {
    if (combiner != Primitive::Add) return node.operands[0];
    // A sum starts from +0.0, so it does not leave a lone -0.0 as it is.
    return graph.add({combiner, {node.operands[0], graph.constant(node.type, 0.0)}, node.type});
  }
  const std::optional<Number> number = graph.known(node.operands[0]);
  const bool picks_one = combiner == Primitive::Maximum || combiner == Primitive::Minimum;
  if (number && picks_one && provably_less(0, product(operand.shape))) {
    return graph.constant(node.type, *number);
  }
  return std::nullopt;
}

Simpler simplify_scan(Simplifier& graph, const Node& node) {
  const DType dtype = node.type.dtype;
  const bool changes_nothing =
      !is_float(dtype) &&
      graph.known(node.operands[0]) == identity_of(node.get<ScanAttributes>().combiner, dtype);
  return changes_nothing ? Simpler(node.operands[0]) : std::nullopt;
}

Simpler simplify_attention(Simplifier& graph, const Node& node) {
  if (node.primitive == Primitive::Attention && is_empty(graph[node.operands[2]].type)) {
    return graph.constant(node.type, 0.0);
  }
  if (!node.get<AttentionAttributes>().has_bias || graph.known(node.operands[3]) != Number(0.0))
    return std::nullopt;
  return graph.add(without_bias(node));
}

// An attention without values, or without results, has no gradients.
Simpler simplify_result(Simplifier& graph, const Node& node) {
  const Node& whole = graph[node.operands[0]];
  const bool is_zero =
      whole.primitive == Primitive::AttentionGradient &&
      (is_empty(graph[whole.operands[2]].type) || is_empty(graph[whole.operands.back()].type));
  return is_zero ? Simpler(graph.constant(node.type, 0.0)) : std::nullopt;
}

}  // namespace

Node without_bias(Node attention) {
  attention.operands.erase(attention.operands.begin() + 3);
  attention.get<AttentionAttributes>().has_bias = false;
  return attention;
}

Simpler simplify_structured(Simplifier& graph, const Node& node) {
  const auto has_empty = [&](int position) {
    return is_empty(graph[node.operands[position]].type);
  };
  switch (node.primitive) {
    case Primitive::Result: return simplify_result(graph, node);
    case Primitive::Insert: return simplify_insert(graph, node);
    case Primitive::Concatenate: return simplify_concatenation(graph, node);
    case Primitive::Reduce: return simplify_reduction(graph, node);
    case Primitive::Scan: return simplify_scan(graph, node);
    case Primitive::Attention:
    case Primitive::AttentionGradient: return simplify_attention(graph, node);
    case Primitive::Scatter: return has_empty(1) ? Simpler(node.operands[0]) : std::nullopt;
    case Primitive::MatMul:
    case Primitive::Convolution:
      return has_empty(1) ? Simpler(graph.constant(node.type, 0.0)) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace firesteel::rewrite
