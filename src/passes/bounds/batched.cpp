#include "passes/bounds/batched.h"

#include "ir/graph/shaping.h"

namespace firesteel::bounds {
namespace {

using namespace shaping;

Axes shifted(Axes axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

Attributes with_first_axis(Attributes attributes) {
  std::visit(
      []<typename Kind>(Kind& own) {
        if constexpr (requires { own.axis; }) ++own.axis;
        if constexpr (std::same_as<Kind, ReduceAttributes>) own.axes = shifted(own.axes);
        if constexpr (std::same_as<Kind, RegionAttributes>) {
          own = {joined({0}, own.starts), joined({1}, own.steps)};
        }
        if constexpr (std::same_as<Kind, PermuteAttributes>) {
          own.order = shifted(own.order);
          own.order.insert(own.order.begin(), 0);
        }
      },
      attributes);
  return attributes;
}

// The images become one batch, and the weights more filters in each group.
Value convolve_pairs(const Node& node, Value images, Value weights) {
  const Size groups = node.get<ConvolutionAttributes>().groups;
  const Size image_count = images.size(0);
  const Size weight_count = weights.size(0);
  const Size batch = node.type.shape[0];
  const Size filters = node.type.shape[1] / groups;
  const Shape pixels = sub_shape(node.type.shape, 2, node.type.rank());
  const std::array operands = {
      merge_axes(images, 0, 2),
      merge_axes(transpose(regroup(weights, 1, 2, {groups, filters}), 0, 1), 0, 3)};
  const Shape shape = joined({image_count * batch, groups * weight_count * filters}, pixels);
  const Value all =
      add_node(*images.graph, node.primitive, operands, {images.dtype(), shape}, node.attributes);
  const Value apart = regroup(all, 0, 2, {image_count, batch, groups, weight_count, filters});
  return reshape(move_axis(apart, 3, 1), joined({image_count * weight_count}, node.type.shape));
}

}  // namespace

bool is_linear(const Node& node) {
  using enum Primitive;
  switch (node.primitive) {
    case Insert:
    case Concatenate:
    case Gather: return true;
    case Scatter:
    case Reduce:
    case Scan: return combiner_in(node.attributes).value_or(Add) == Add;
    default: return facts(node.primitive).family == Family::View;
  }
}

int data_count(const Node& node) {
  if (node.primitive == Primitive::Gather) return 1;
  return node.primitive == Primitive::Scatter ? 2 : static_cast<int>(node.operands.size());
}

double terms_in_sum(const Graph& graph, const Node& node) {
  const Shape& first = graph.nodes[node.operands.front()].type.shape;
  const Shape& last = graph.nodes[node.operands.back()].type.shape;
  Size count = 1;
  if (node.primitive == Primitive::MatMul) {
    count = first.back();
  } else if (node.primitive == Primitive::Convolution) {
    count = product(sub_shape(last, 1, static_cast<int>(last.size())));
  } else if (combiner_in(node.attributes)) {
    if (node.primitive == Primitive::Scatter) count = product(last) + 1;
    for (const int axis : axes_in(node.attributes)) count = count * first[axis];
  }
  return static_cast<double>(count.constant());
}

Value apply_to_each(const Node& node, std::span<const Value> data, std::span<const Value> indices) {
  Graph& graph = *data[0].graph;
  const Size count = data[0].size(0);
  std::vector<Value> operands(data.begin(), data.end());
  if (node.primitive == Primitive::Gather || node.primitive == Primitive::Scatter) {
    const Shape shape = data.size() == 2 ? data[1].shape() : joined({count}, node.type.shape);
    operands.push_back(coordinates(graph, shape, 0));
    for (const Value index : indices) operands.push_back(broadcast(index, shape));
  }
  return add_node(graph, node.primitive, operands,
                  {data[0].dtype(), joined({count}, node.type.shape)},
                  with_first_axis(node.attributes));
}

Value apply_to_pairs(const Node& node, Value a, Value b) {
  if (node.primitive == Primitive::Convolution) return convolve_pairs(node, a, b);
  return merge_axes(matmul(unsqueeze(a, 1), b), 0, 2);
}

}  // namespace firesteel::bounds
