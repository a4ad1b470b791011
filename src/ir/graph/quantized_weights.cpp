#include "ir/graph/quantized_weights.h"

#include <algorithm>
#include <span>

namespace firesteel {
namespace {

// Enough for each step of a dequantisation to be rounded to 16 bits and widened again.
constexpr int kMostSteps = 16;

bool is_view(const Node& node) { return facts(node.primitive).family == Family::View; }

bool is_repeated(const Graph& graph, NodeId id) {
  for (;; id = graph.nodes[id].operands[0]) {
    const Node& node = graph.nodes[id];
    if (node.primitive == Primitive::Broadcast || node.primitive == Primitive::Constant)
      return true;
    if (!is_view(node)) return false;
  }
}

bool is_step(const Graph& graph, const Node& node) {
  switch (node.primitive) {
    case Primitive::Cast:
    case Primitive::Add:
    case Primitive::Subtract:
    case Primitive::Multiply:
    case Primitive::MultiplyAdd:
    case Primitive::And:
    case Primitive::ShiftRight:
      return std::ranges::all_of(std::span(node.operands).subspan(1),
                                 [&](NodeId id) { return is_repeated(graph, id); });
    default: return is_view(node);
  }
}

}  // namespace

std::optional<NodeId> quantized_weights_of(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::MatMul || node.type.dtype != DType::Float32 ||
      node.type.rank() != 2 || format_in(node.attributes).is_narrow()) {
    return std::nullopt;
  }
  NodeId id = node.operands[1];
  for (int steps = 0; steps < kMostSteps && is_step(graph, graph.nodes[id]); ++steps) {
    id = graph.nodes[id].operands[0];
    const DType dtype = graph.nodes[id].type.dtype;
    if (dtype == DType::Int8 || dtype == DType::UInt8) return id;
  }
  return std::nullopt;
}

std::vector<bool> dequantizing_nodes(const Graph& graph) {
  std::vector<bool> found(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    const std::optional<NodeId> bytes = quantized_weights_of(graph, node);
    if (!bytes) continue;
    for (NodeId id = node.operands[1]; id != *bytes; id = graph.nodes[id].operands[0]) {
      found[id] = true;
    }
  }
  return found;
}

}  // namespace firesteel
