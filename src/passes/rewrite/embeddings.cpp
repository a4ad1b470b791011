#include "passes/rewrite/embeddings.h"

#include <algorithm>
#include <span>

namespace firesteel::rewrite {
namespace {

bool is_float_of_16_bits(DType dtype) { return is_float(dtype) && byte_size(dtype) == 2; }

// The axis of the operand that `axis` of a matrix stands for, if the node changes nothing else.
std::optional<int> axis_in_operand(const Graph& graph, const Node& node, int axis) {
  if (node.operands.size() != 1) return std::nullopt;
  const Type& operand = graph.nodes[node.operands[0]].type;
  switch (node.primitive) {
    case Primitive::Permute: return node.get<PermuteAttributes>().order[axis];
    case Primitive::Cast:
      if (node.type.dtype == DType::Float32 && is_float_of_16_bits(operand.dtype)) return axis;
      return std::nullopt;
    case Primitive::Reshape: {
      const int moved = axis + operand.rank() - node.type.rank();
      const auto last_two = [](const Type& type) { return std::span(type.shape).last(2); };
      if (operand.rank() < 2 || axis < node.type.rank() - 2) return std::nullopt;
      if (std::ranges::equal(last_two(operand), last_two(node.type))) return moved;
      return std::nullopt;
    }
    default: return std::nullopt;
  }
}

}  // namespace

Origin origin_of(const Graph& graph, Origin weights) {
  const Shape& shape = graph.nodes[weights.node].type.shape;
  if (std::ssize(shape) - std::ranges::count(shape, Size(1)) != 2) return weights;
  while (const auto axis = axis_in_operand(graph, graph.nodes[weights.node], weights.axis)) {
    weights = {graph.nodes[weights.node].operands[0], *axis};
  }
  return weights;
}

std::optional<Origin> table_read_by(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  if (node.primitive != Primitive::Gather || node.operands.size() != 3 ||
      !graph.sources[node.source].starts_with("aten.embedding.") ||
      (node.type.dtype != DType::Float32 && !is_float_of_16_bits(node.type.dtype))) {
    return std::nullopt;
  }
  const Origin origin = origin_of(graph, {node.operands[0], 1});
  const Node& table = graph.nodes[origin.node];
  const bool is_frozen = table.primitive == Primitive::Input &&
                         graph.inputs[table.get<InputAttributes>().position].frozen;
  return is_frozen ? std::optional(origin) : std::nullopt;
}

}  // namespace firesteel::rewrite
