#include "passes/rewrite/orient_products.h"

#include <algorithm>

#include "ir/graph/quantized_weights.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// Where an axis goes in a reshape that only adds or drops axes of size 1.
std::optional<int> axis_in(const Shape& from, const Shape& to, int axis) {
  const auto kept = [](const Shape& shape) {
    Axes axes;
    for (int i = 0; i < std::ssize(shape); ++i) {
      if (shape[i] != 1) axes.push_back(i);
    }
    return axes;
  };
  const Axes before = kept(from);
  const Axes after = kept(to);
  const auto same_size = [&](int a, int b) { return from[a] == to[b]; };
  if (!std::ranges::equal(before, after, same_size)) return std::nullopt;
  return after[std::ranges::find(before, axis) - before.begin()];
}

// For each node that an output is a plain view of, the axis that is contiguous there. Else -1.
std::vector<int> contiguous_axes(const Graph& graph) {
  std::vector<int> wanted(graph.nodes.size(), -1);
  for (const Output& output : graph.outputs) {
    const Shape& shape = graph.nodes[output.node].type.shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (output.strides[axis] == 1 && shape[axis] != 1) wanted[output.node] = axis;
    }
  }
  for (std::size_t id = wanted.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (wanted[id] < 0) continue;
    if (node.primitive == Primitive::Permute) {
      wanted[node.operands[0]] = node.get<PermuteAttributes>().order[wanted[id]];
    } else if (node.primitive == Primitive::Reshape) {
      const Shape& operand = graph.nodes[node.operands[0]].type.shape;
      wanted[node.operands[0]] = axis_in(node.type.shape, operand, wanted[id]).value_or(-1);
    }
  }
  return wanted;
}

bool is_one_window(const Node& convolution, Value image, Value weights) {
  const auto& attributes = convolution.get<ConvolutionAttributes>();
  for (int axis = 2; axis < image.rank(); ++axis) {
    const Size last = (weights.size(axis) - 1) * attributes.dilations[axis - 2];
    if (convolution.type.shape[axis] != 1 || attributes.padding_before[axis - 2] != 0 ||
        !provably_less(last, image.size(axis))) {
      return false;
    }
  }
  return attributes.groups == 1;
}

Value turned(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

}  // namespace

Graph orient_products(const Graph& graph) {
  const std::vector<int> wanted = contiguous_axes(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        const int rank = node.type.rank();
        if (format_in(node.attributes).is_narrow() || quantized_weights_of(graph, node))
          return std::nullopt;
        if (node.primitive == Primitive::MatMul && wanted[id] == rank - 2) {
          return turned(matmul(turned(operands[1]), turned(operands[0])));
        }
        if (node.primitive != Primitive::Convolution || wanted[id] != 0 ||
            !is_one_window(node, operands[0], operands[1])) {
          return std::nullopt;
        }
        Shape steps = node.get<ConvolutionAttributes>().dilations;
        steps.insert(steps.begin(), {1, 1});
        Shape shape = operands[1].shape();
        shape[0] = operands[0].size(0);
        const Value window =
            shaping::merge_axes(slice(operands[0], Shape(rank), steps, shape), 1, rank);
        return reshape(turned(matmul(shaping::merge_axes(operands[1], 1, rank), turned(window))),
                       node.type.shape);
      });
}

}  // namespace firesteel::rewrite
