// Views of one kind merge. A broadcast moves to the outside, where elementwise users can see it.
#include <algorithm>
#include <utility>

#include "passes/rewrite/simplifier.h"

namespace firesteel::rewrite {
namespace {

// The shape that `small` must take so that broadcasting it gives the reshape of `wide` to `target`.
// There is one if no axis of the target mixes stretched axes with others.
std::optional<Shape> reshape_before_broadcast(const Shape& small, const Shape& wide,
                                              const Shape& target) {
  Shape result(target.size(), 1);
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < wide.size();) {
    const bool is_stretched = small[axis] == 1;
    Size run = 1;
    for (; axis < wide.size() && (wide[axis] == 1 || (small[axis] == 1) == is_stretched); ++axis) {
      run = run * wide[axis];
    }
    for (Size covered = 1; covered != run; ++next) {
      if (next == target.size()) return std::nullopt;
      covered = covered * target[next];
      if (!is_stretched) result[next] = target[next];
    }
  }
  const bool rest_is_ones =
      std::all_of(target.begin() + next, target.end(), [](const Size& size) { return size == 1; });
  return rest_is_ones ? std::optional(result) : std::nullopt;
}

Simpler simplify_reshape(Simplifier& graph, const Node& node) {
  const Node& operand = graph[node.operands[0]];
  const Shape& shape = node.type.shape;
  if (operand.type.shape == shape) return node.operands[0];
  if (operand.primitive == Primitive::Reshape) return graph.reshape(operand.operands[0], shape);
  if (operand.primitive != Primitive::Broadcast) return std::nullopt;
  const NodeId origin = operand.operands[0];
  auto small = reshape_before_broadcast(graph[origin].type.shape, operand.type.shape, shape);
  if (!small) return std::nullopt;
  return graph.broadcast(graph.reshape(origin, std::move(*small)), shape);
}

Simpler simplify_permute(Simplifier& graph, const Node& node) {
  const Node& operand = graph[node.operands[0]];
  Axes axes = node.get<PermuteAttributes>().order;
  if (operand.primitive == Primitive::Permute) {
    for (int& axis : axes) axis = operand.get<PermuteAttributes>().order[axis];
    return graph.permute(operand.operands[0], std::move(axes));
  }
  if (operand.primitive == Primitive::Broadcast) {
    return graph.broadcast(graph.permute(operand.operands[0], std::move(axes)), node.type.shape);
  }
  std::erase_if(axes, [&](int axis) { return operand.type.shape[axis] == 1; });
  if (std::ranges::is_sorted(axes)) return graph.reshape(node.operands[0], node.type.shape);
  return std::nullopt;
}

// The slice as one of `part`, which lies at `origin` in the sliced value, if it stays inside it.
Simpler slice_of_part(Simplifier& graph, const Node& node, NodeId part, const Shape& origin) {
  const Shape& steps = node.get<RegionAttributes>().steps;
  Shape starts = node.get<RegionAttributes>().starts;
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    starts[axis] = starts[axis] - origin[axis];
    const Size& length = graph[part].type.shape[axis];
    const Size& count = node.type.shape[axis];
    if (starts[axis] == 0 && steps[axis] == 1 && count == length) continue;
    for (const Size& end : {starts[axis], starts[axis] + (steps[axis] * (count - 1))}) {
      if (!provably_nonnegative(end) || !provably_less(end, length)) return std::nullopt;
    }
  }
  return graph.slice(part, std::move(starts), steps, node.type.shape);
}

Simpler slice_of_insert(Simplifier& graph, const Node& node) {
  const Node& insert = graph[node.operands[0]];
  const NodeId part = insert.operands[1];
  const Shape origin = insert.get<RegionAttributes>().starts;
  if (node.attributes == insert.attributes && node.type == graph[part].type) {
    return part;
  }
  if (insert.get<RegionAttributes>().steps != Shape(origin.size(), 1)) return std::nullopt;
  return slice_of_part(graph, node, part, origin);
}

Simpler slice_of_concatenation(Simplifier& graph, const Node& node) {
  const Node& whole = graph[node.operands[0]];
  const int axis = whole.get<AxisAttributes>().axis;
  Shape origin(node.type.rank(), 0);
  for (const NodeId piece : whole.operands) {
    const Size end = origin[axis] + graph[piece].type.shape[axis];
    if (!provably_at_most(end, node.get<RegionAttributes>().starts[axis])) {
      return slice_of_part(graph, node, piece, origin);
    }
    origin[axis] = end;
  }
  return std::nullopt;
}

Simpler simplify_slice(Simplifier& graph, const Node& node) {
  const Node& operand = graph[node.operands[0]];
  Shape starts = node.get<RegionAttributes>().starts;
  Shape steps = node.get<RegionAttributes>().steps;
  Shape shape = node.type.shape;
  const std::size_t rank = shape.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1) steps[axis] = 1;
  }
  if (steps != node.get<RegionAttributes>().steps)
    return graph.slice(node.operands[0], starts, steps, shape);
  if (shape == operand.type.shape && starts == Shape(rank, 0) && steps == Shape(rank, 1)) {
    return node.operands[0];
  }
  switch (operand.primitive) {
    case Primitive::Slice:
      for (std::size_t axis = 0; axis < rank; ++axis) {
        const Size& inner_step = operand.get<RegionAttributes>().steps[axis];
        starts[axis] = operand.get<RegionAttributes>().starts[axis] + (inner_step * starts[axis]);
        steps[axis] = inner_step * steps[axis];
      }
      return graph.slice(operand.operands[0], starts, steps, shape);
    case Primitive::Broadcast: {
      const NodeId origin = operand.operands[0];
      for (std::size_t axis = 0; axis < rank; ++axis) {
        if (graph[origin].type.shape[axis] != 1) continue;
        starts[axis] = 0;
        steps[axis] = shape[axis] = 1;
      }
      return graph.broadcast(graph.slice(origin, starts, steps, shape), node.type.shape);
    }
    case Primitive::Insert: return slice_of_insert(graph, node);
    case Primitive::Concatenate: return slice_of_concatenation(graph, node);
    default: return std::nullopt;
  }
}

Simpler simplify_broadcast(Simplifier& graph, const Node& node) {
  const Node& operand = graph[node.operands[0]];
  if (operand.type == node.type) return node.operands[0];
  if (operand.primitive != Primitive::Broadcast) return std::nullopt;
  return graph.broadcast(operand.operands[0], node.type.shape);
}

}  // namespace

Simpler simplify_view(Simplifier& graph, const Node& node) {
  if (const auto number = graph.known(node.operands[0])) return graph.constant(node.type, *number);
  switch (node.primitive) {
    case Primitive::Reshape: return simplify_reshape(graph, node);
    case Primitive::Permute: return simplify_permute(graph, node);
    case Primitive::Slice: return simplify_slice(graph, node);
    case Primitive::Broadcast: return simplify_broadcast(graph, node);
    default: return std::nullopt;
  }
}

}  // namespace firesteel::rewrite
