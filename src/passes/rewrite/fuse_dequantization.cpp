#include "passes/rewrite/fuse_dequantization.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/graph/products.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/pack_weights.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// A longer sum could overflow.
constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (255 * 255);
// With fewer, a register tile would be mostly idle.
constexpr std::int64_t kFewestColumns = 3;

// float(bytes - zero) * scale. The last two have size 1 on the axes along which they do not vary.
struct Dequantized {
  Value bytes;
  Value zero;  // Of the same dtype.
  Value scale;

  Value centred() const { return cast(bytes, DType::Int32) - cast(zero, DType::Int32); }
  bool varies_along(int axis) const { return zero.size(axis) != 1 || scale.size(axis) != 1; }
  bool varies_after(int axis) const {
    return std::ranges::any_of(shaping::axis_range(axis + 1, bytes.rank()),
                               [&](int later) { return varies_along(later); });
  }
};

bool is(Value x, Primitive primitive) { return x.node().primitive == primitive; }

Value single(Value like, DType dtype, Number number) {
  return constant(*like.graph, {dtype, Shape(like.rank(), 1)}, number);
}

Value without_repeats(Value x) {
  if (is(x, Primitive::Constant))
    return single(x, x.dtype(), x.node().get<ConstantAttributes>().number);
  return without_broadcast(x);
}

std::optional<Value> widened_bytes(Value x) {
  if (!is(x, Primitive::Cast) || x.dtype() != DType::Int32) return std::nullopt;
  const Value bytes = operand_of(x, 0);
  const bool is_byte = bytes.dtype() == DType::Int8 || bytes.dtype() == DType::UInt8;
  return is_byte ? std::optional(bytes) : std::nullopt;
}

std::optional<Value> as_zero_point(Value x, DType dtype) {
  x = without_repeats(x);
  if (is(x, Primitive::Constant)) {
    const Number number = x.node().get<ConstantAttributes>().number;
    if (convert(number, dtype) != number) return std::nullopt;
    return single(x, dtype, number);
  }
  const std::optional<Value> bytes = widened_bytes(x);
  return bytes && bytes->dtype() == dtype ? bytes : std::nullopt;
}

std::optional<Dequantized> as_unscaled(Value x) {
  if (!is(x, Primitive::Cast)) return std::nullopt;
  const Value centred = operand_of(x, 0);
  const bool subtracts = is(centred, Primitive::Subtract);
  const std::optional<Value> bytes = widened_bytes(subtracts ? operand_of(centred, 0) : centred);
  if (!bytes) return std::nullopt;
  const std::optional<Value> zero = subtracts
                                        ? as_zero_point(operand_of(centred, 1), bytes->dtype())
                                        : single(x, bytes->dtype(), std::int64_t{0});
  if (!zero) return std::nullopt;
  return Dequantized{*bytes, *zero, single(x, DType::Float32, 1.0)};
}

std::optional<Dequantized> through_view(const Node& view, const Dequantized& below) {
  const Shape& shape = view.type.shape;
  const auto follow = [&](Value parameter) -> std::optional<Value> {
    if (product(parameter.shape()) == 1) return reshape(parameter, Shape(shape.size(), 1));
    if (view.primitive == Primitive::Permute)
      return permute(parameter, view.get<PermuteAttributes>().order);
    if (view.primitive == Primitive::Broadcast) return parameter;
    return std::nullopt;
  };
  const std::optional<Value> zero = follow(below.zero);
  const std::optional<Value> scale = follow(below.scale);
  if (!zero || !scale) return std::nullopt;
  const Value bytes = add_node(*below.bytes.graph, view.primitive, {&below.bytes, 1},
                               {below.bytes.dtype(), shape}, view.attributes);
  return Dequantized{bytes, *zero, *scale};
}

std::optional<Dequantized> as_dequantized(Value x) {
  if (facts(x.node().primitive).family == Family::View) {
    const std::optional<Dequantized> below = as_dequantized(operand_of(x, 0));
    return below ? through_view(Node(x.node()), *below) : std::nullopt;
  }
  if (!is(x, Primitive::Multiply)) return as_unscaled(x);
  std::optional<Dequantized> found = as_unscaled(operand_of(x, 0));
  if (found) found->scale = without_repeats(operand_of(x, 1));
  return found;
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
  if (!depth.is_constant() || depth.constant() > kDeepest || !columns.is_constant() ||
      columns.constant() < kFewestColumns) {
    return false;
  }
  if (!convolves) return !left.varies_along(left_axis) && !right.varies_along(right_axis);
  // A depthwise convolution has no sum across channels.
  return !left.varies_after(0) && !right.varies_after(0) &&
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

// The zero point that moves the operand's bytes into the range of `dtype`.
Value zero_within(const Dequantized& operand, DType dtype) {
  const auto least = [](DType byte) { return std::get<std::int64_t>(lowest(byte)); };
  return cast(operand.zero, DType::Int32) + (least(dtype) - least(operand.bytes.dtype()));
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
  const Value za = zero_within(left, dot.left);
  const Value zb = zero_within(right, dot.right);
  const Value b = right.centred() + zb;
  return narrow_product(product, cast(a + za, dot.left), cast(b, dot.right), dot) -
         za * for_result(product, sum(b, depth_axes(product))) -
         for_result(product, zb) * sums_of_a;
}

}  // namespace

Graph fuse_dequantization(const Graph& graph, const Dot& of_bytes, const Dot& of_int16) {
  const auto is_byte = [](const Node& node) {
    return node.type.dtype == DType::Int8 || node.type.dtype == DType::UInt8;
  };
  if (std::ranges::none_of(graph.nodes, is_byte)) return graph;
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        Node node = graph.nodes[id];
        if ((node.primitive != Primitive::MatMul && node.primitive != Primitive::Convolution) ||
            node.type.dtype != DType::Float32) {
          return std::nullopt;
        }
        const std::optional<Dequantized> left = as_dequantized(operands[0]);
        const std::optional<Dequantized> right = as_dequantized(operands[1]);
        if (!left || !right || !can_fuse(node, *left, *right)) return std::nullopt;
        set_format(node.attributes, {});
        const auto* convolution = std::get_if<ConvolutionAttributes>(&node.attributes);
        const bool takes_bytes =
            of_bytes.right == DType::Int8 && groups_of(node) == 1 &&
            (convolution == nullptr ||
             std::ranges::all_of(convolution->padding_before, provably_nonnegative));
        const Value sums = takes_bytes ? product_of_bytes(node, *left, *right, of_bytes)
                                       : product_of_int16(node, *left, *right, of_int16);
        return cast(sums, DType::Float32) * (left->scale * for_result(node, right->scale));
      });
}

}  // namespace firesteel::rewrite
