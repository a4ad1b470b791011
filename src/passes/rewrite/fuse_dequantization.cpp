#include "passes/rewrite/fuse_dequantization.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "ir/graph/products.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/dequantized.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/pack_weights.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/use_bfloat16.h"

namespace firesteel::rewrite {
namespace {

// A longer sum could overflow.
constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (255 * 255);
// With fewer, a register tile would be mostly idle.
constexpr std::int64_t kFewestColumns = 3;
// Scales for fewer weights than this take about as much memory as floats would.
constexpr std::int64_t kShortestGroup = 8;

// For each node, the 16-bit float that every reader rounds it to, perhaps after adding a bias.
// Otherwise Float32.
std::vector<DType> precisions_needed(const Graph& graph) {
  std::vector<std::optional<DType>> asked(graph.nodes.size());
  for (const NodeId root : graph.roots()) asked[root] = DType::Float32;
  std::vector<DType> needed(graph.nodes.size());
  for (std::size_t id = needed.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    needed[id] = asked[id].value_or(DType::Float32);
    DType own = DType::Float32;
    if (node.primitive == Primitive::Cast && is_half(node.type.dtype)) own = node.type.dtype;
    if (node.primitive == Primitive::Add || facts(node.primitive).family == Family::View) {
      own = needed[id];
    }
    for (const NodeId operand : node.operands) {
      asked[operand] = asked[operand].value_or(own) == own ? own : DType::Float32;
    }
  }
  return needed;
}

bool varies_after_first(const Dequantized& operand) {
  return std::ranges::any_of(shaping::axis_range(1, operand.bytes.rank()),
                             [&](int axis) { return operand.varies_along(axis); });
}

bool has_groups(const Dequantized& operand) {
  return std::ranges::any_of(shaping::all_axes(operand.bytes),
                             [&](int axis) { return operand.has_groups_along(axis); });
}

// The axes of the right operand that each result sums over.
Axes depth_axes(const Node& product) {
  if (product.primitive == Primitive::MatMul) return {summed_axes(product)[1]};
  return shaping::axis_range(1, product.type.rank());
}

bool can_fuse(const Node& node, const Dequantized& left, const Dequantized& right) {
  const auto [left_axis, right_axis] = summed_axes(node);
  const Size depth = shaping::count_along(right.bytes, depth_axes(node));
  const bool convolves = node.primitive == Primitive::Convolution;
  const Size columns = node.type.shape[convolves ? 1 : left_axis] / groups_of(node);
  // A product of int32 wraps in the same way.
  const bool may_overflow = is_float(node.type.dtype) && !provably_at_most(depth, kDeepest);
  if (!depth.is_constant() || may_overflow || !columns.is_constant() ||
      columns.constant() < kFewestColumns || has_groups(left) || has_groups(right)) {
    return false;
  }
  if (!convolves) return !left.varies_along(left_axis) && !right.varies_along(right_axis);
  // A depthwise convolution has no sum across channels.
  return !varies_after_first(left) && !varies_after_first(right) &&
         (groups_of(node) == 1 || right.bytes.size(1) != 1);
}

// What belongs to each column or filter of the right operand, with the axes of the result.
Value for_result(const Node& product, Value x) {
  return product.primitive == Primitive::MatMul ? x : transpose(x, 0, 1);
}

Value product_of_int16(const Node& product, const Dequantized& left, const Dequantized& right,
                       const Dot& dot) {
  return narrow_product(product, cast(left.centred(), dot.left), cast(right.centred(), dot.right),
                        dot);
}

// Bytes as int32, moved from the range of their own dtype to that of `dtype`.
Value moved_within(Value bytes, DType dtype) {
  const auto least = [](DType byte) { return std::get<std::int64_t>(lowest(byte)); };
  return cast(bytes, DType::Int32) + (least(dtype) - least(bytes.dtype()));
}

// sum(a * b) = sum((a + za) * (b + zb)) - za * sum(b + zb) - zb * sum(a)
Value product_of_bytes(Node product, const Dequantized& left, const Dequantized& right,
                       const Dot& dot) {
  const int left_axis = summed_axes(product)[0];
  Value a = left.centred();
  Value sums_of_a = sum(a, {left_axis});
  if (product.primitive == Primitive::Convolution) {
    Shape taps = right.bytes.shape();
    taps[0] = taps[1] = 1;
    Shape pixels = product.type.shape;
    pixels[1] = 1;
    const Value ones = constant(*a.graph, {DType::Int32, taps}, std::int64_t{1});
    sums_of_a = add_node(*a.graph, Primitive::Convolution, std::array{sums_of_a, ones},
                         {DType::Int32, pixels}, product.attributes);
    // The padding must get the zero point too.
    a = pad_image(a, right.bytes.shape(), product);
  }
  const Value za = moved_within(left.zero, dot.left);
  const Value zb = moved_within(right.zero, dot.right);
  const Value b = moved_within(right.bytes, dot.right);
  return narrow_product(product, cast(a + za, dot.left), cast(b, dot.right), dot) -
         za * for_result(product, sum(b, depth_axes(product))) -
         for_result(product, zb) * sums_of_a;
}

Value exact_product(Node node, const Dequantized& left, const Dequantized& right,
                    const Dot& of_bytes, const Dot& of_int16) {
  set_format(node.attributes, {});
  const auto* convolution = std::get_if<ConvolutionAttributes>(&node.attributes);
  const bool takes_bytes = of_bytes.right == DType::Int8 && groups_of(node) == 1 &&
                           (convolution == nullptr ||
                            std::ranges::all_of(convolution->padding_before, provably_nonnegative));
  const Value sums = takes_bytes ? product_of_bytes(node, left, right, of_bytes)
                                 : product_of_int16(node, left, right, of_int16);
  if (!is_float(node.type.dtype)) return sums;
  return cast(sums, DType::Float32) * (left.scale * for_result(node, right.scale));
}

// Whether each row has one scale, and each column one for each group that the instruction can take.
bool can_fuse_in_groups(const Dequantized& left, const Dequantized& right, const Dot& dot) {
  const Size groups = right.scale.size(0);
  if (dot.right != DType::Int8 || left.varies_along(1) || has_groups(left) ||
      !right.has_groups_along(0) || right.has_groups_along(1) ||
      right.scale.size(1) != right.bytes.size(1) || right.bytes.size(1) == 0 ||
      (right.zero.size(0) != 1 && right.zero.size(0) != groups)) {
    return false;
  }
  const std::int64_t length = (right.bytes.size(0) / groups).constant();
  return length >= kShortestGroup && length <= kDeepest && length % dot.length == 0;
}

// In each group, sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za). The last
// term makes a small product of floats, over the groups.
Value product_in_groups(const Node& product, const Dequantized& left, const Dequantized& right,
                        const Dot& dot) {
  const Size groups = right.scale.size(0);
  const auto sums_of_groups = [&](Value x, int axis) {
    const Value by_group = shaping::regroup(x, axis, axis + 1, {groups, x.size(axis) / groups});
    return cast(shaping::squeeze(sum(by_group, {axis + 1}), {axis + 1}), DType::Float32);
  };
  const Value a = moved_within(left.bytes, dot.left);
  const Value b = moved_within(right.bytes, dot.right);
  const Value za = cast(moved_within(left.zero, dot.left), DType::Float32);
  const Value zb = cast(moved_within(right.zero, dot.right), DType::Float32);
  const Value left_scales = materialize(broadcast(left.scale, {a.size(0), groups}));
  const Value right_scales = before_widening(right.scale).value_or(right.scale);
  const Value result = grouped_product(product, {cast(a, dot.left), left_scales},
                                       {cast(b, dot.right), right_scales}, dot) -
                       za * left.scale * sum(sums_of_groups(b, 0) * right.scale, {0});
  if (!right.has_zero() && right.bytes.dtype() == dot.right) return result;
  return result - matmul(sums_of_groups(left.centred(), 1) * left.scale, zb * right.scale);
}

// The product is to spend as little as it can on each weight: the zero points and the scales are
// ready as float32, and lie as the bytes do.
std::optional<Value> product_with_weights(const Node& product, Value x,
                                          const Dequantized& weights) {
  const Shape shape = weights.bytes.shape();
  const auto is_small = [&](Value parameter) {
    return firesteel::product(parameter.shape()).hint() * kShortestGroup <=
           firesteel::product(shape).hint();
  };
  if (!is_small(weights.zero) || !is_small(weights.scale)) return std::nullopt;
  const auto spread = [&](Value parameter) {
    parameter = cast(parameter, DType::Float32);
    const bool is_turned = weights.bytes.node().primitive == Primitive::Permute;
    return for_each_byte(is_turned ? transpose(materialize(transpose(parameter, 0, 1)), 0, 1)
                                   : materialize(parameter),
                         shape);
  };
  Value right = cast(weights.bytes, DType::Float32);
  if (weights.has_zero()) right = right - spread(weights.zero);
  if (weights.has_scale()) right = right * spread(weights.scale);
  return add_node(*x.graph, Primitive::MatMul, std::array{x, right}, product.type,
                  product.attributes);
}

std::optional<Value> gather_bytes_first(std::span<const Value> operands) {
  const DType dtype = operands[0].dtype();
  const std::optional<Dequantized> table =
      is_float(dtype) ? as_dequantized(operands[0]) : std::nullopt;
  if (!table) return std::nullopt;
  const auto picked = [&](Value part) {
    if (product(part.shape()) == 1 && part != table->bytes) {
      return cast(reshape(part, {}), DType::Float32);
    }
    std::vector<Value> indices(operands.begin() + 1, operands.end());
    for (int axis = 0; axis < part.rank(); ++axis) {
      const Size length = table->bytes.size(axis);
      if (part.size(axis) == length) continue;
      indices[axis] = part.size(axis) == 1 ? indices[axis] * 0
                                           : indices[axis] / (length / part.size(axis)).constant();
    }
    return cast(gather(part, std::move(indices)), DType::Float32);
  };
  const Value scaled = (picked(table->bytes) - picked(table->zero)) * picked(table->scale);
  return cast(cast(scaled, table->precision), dtype);
}

}  // namespace

Graph fuse_dequantization(const Graph& graph, const Dot& of_bytes, const Dot& of_int16) {
  const auto is_byte = [](const Node& node) {
    return node.type.dtype == DType::Int8 || node.type.dtype == DType::UInt8;
  };
  if (std::ranges::none_of(graph.nodes, is_byte)) return graph;
  const std::vector<bool> frozen = frozen_nodes(graph);
  const std::vector<DType> needed = precisions_needed(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (node.primitive == Primitive::Gather) return gather_bytes_first(operands);
        if ((node.primitive != Primitive::MatMul && node.primitive != Primitive::Convolution) ||
            (node.type.dtype != DType::Float32 && node.type.dtype != DType::Int32) ||
            format_in(node.attributes).is_narrow()) {
          return std::nullopt;
        }
        // An operand's rounding may be left out if the result is rounded as coarsely.
        const auto unrounded = [&](Value operand) {
          const std::optional<Dequantized> found = as_dequantized(operand);
          const bool is_close =
              found && (found->precision == DType::Float32 || found->precision == needed[id]);
          return is_close ? found : std::nullopt;
        };
        const std::optional<Dequantized> right = unrounded(operands[1]);
        if (!right) return std::nullopt;
        const std::optional<Dequantized> left = unrounded(operands[0]);
        if (left && can_fuse(node, *left, *right)) {
          return exact_product(node, *left, *right, of_bytes, of_int16);
        }
        if (node.type.rank() != 2 || node.primitive != Primitive::MatMul ||
            !is_float(node.type.dtype)) {
          return std::nullopt;
        }
        // The scales of a product in groups must be packed.
        if (left && frozen[node.operands[1]] && !frozen[id] &&
            can_fuse_in_groups(*left, *right, of_bytes)) {
          return product_in_groups(node, *left, *right, of_bytes);
        }
        return product_with_weights(node, operands[0], *right);
      });
}

}  // namespace firesteel::rewrite
