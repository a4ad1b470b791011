#include "passes/rewrite/pair_products.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/graph/quantized_weights.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/toom_cook.h"

namespace firesteel::rewrite {
namespace {

// (|x|^2 + |w|^2) / 2 may be at most this many times the sum of |x w|. For independent normal
// numbers it is 1.6 times.
constexpr double kMostContrast = 512;
// The weights' cap, as a share of their column's root mean square. A row's cap is all of its own.
constexpr double kCapOfWeights = 1.0 / 16;
// Within this factor of 1, no square or scale comes near the ends of float32.
constexpr double kWidestRange = 0x1p30;
constexpr double kNever = std::numeric_limits<double>::infinity();

Value is_in_range(Value size) { return (size >= 1 / kWidestRange) & (size <= kWidestRange); }

Value root_mean_square(Value x, int axis) {
  return sqrt(sum(x * x, {axis}) * (1.0 / static_cast<double>(x.size(axis).constant())));
}

// Alternate signs keep the sum small where the numbers are all positive.
Value pair_sums(Value x, int axis) {
  const std::int64_t length = x.size(axis).constant() / kPairingPeriod * kPairingPeriod - 1;
  std::vector<float> signs(length);
  for (std::int64_t i = 0; i < length; i += kPairingPeriod / 2) {
    signs[i] = i % kPairingPeriod == 0 ? 1 : -1;
  }
  const Value table = float_table(*x.graph, {length}, signs);
  return sum(narrow(x, axis, 0, length) * shaping::along(table, axis, x.rank()) *
                 narrow(x, axis, 1, length),
             {axis});
}

// The power of two that is nearest by ratio.
Value nearest_power_of_two(Value x) {
  constexpr std::int64_t kExponentBits = 0x7f800000;
  return bitcast(bitcast(x * std::numbers::sqrt2, DType::Int32) & kExponentBits, DType::Float32);
}

struct Columns {
  Value size;  // That rows are scaled to.
  Value needed_spreads;
};

Columns measure_columns(Value weights) {
  const int summed = weights.rank() - 2;
  const auto depth = static_cast<double>(weights.size(summed).constant());
  const Value sizes = root_mean_square(weights, summed);
  const Value size = mean(sizes, {summed + 1});
  const Value holes = sum(maximum(1 - abs(weights) / (sizes * kCapOfWeights), 0), {summed});
  // A scaled row may be a factor of sqrt(2) further from the column's size.
  const Value ratio = maximum(sizes / size, size / sizes) * std::numbers::sqrt2;
  const Value margin = (ratio + 1 / ratio) * (depth / 2 / kCapOfWeights / kMostContrast);
  return {size, where(is_in_range(sizes) & is_in_range(size), holes + margin, kNever)};
}

Value paired_matmul(Value left, Value weights) {
  const int last = left.rank() - 1;
  // Each row is read several times, which it should be with whole vectors.
  left = materialize(left);
  const Columns columns = measure_columns(weights);
  const Value size = root_mean_square(left, last);
  const Value spread = where(is_in_range(size), sum(minimum(abs(left), size), {last}) / size, -1);
  // A row that no column pairs with stays as it is, and so gets exactly the plain product.
  const Value scale = where(spread >= reduce(columns.needed_spreads, Primitive::Minimum, {last}),
                            nearest_power_of_two(columns.size / size), 1);
  const Value scaled = materialize(left * scale);
  std::vector<Value> operands = {scaled,
                                 weights,
                                 pair_sums(scaled, last),
                                 pair_sums(weights, last - 1),
                                 materialize(spread),
                                 columns.needed_spreads};
  Shape shape = left.shape();
  shape.back() = weights.size(last);
  for (Value& operand : operands) {
    operand = broadcast(operand, shaping::joined(shaping::sub_shape(shape, 0, last - 1),
                                                 {operand.size(last - 1), operand.size(last)}));
  }
  const Value sums = add_node(*left.graph, Primitive::MatMul, operands, {DType::Float32, shape},
                              MatMulAttributes{{.is_paired = true}});
  return sums * materialize(1 / scale);
}

// Widened 16-bit weights take an instruction of their own at each step.
bool is_plain(const Node& product, Value weights) {
  return product.type.dtype == DType::Float32 && format_in(product.attributes) == ProductFormat{} &&
         without_broadcast(weights).node().primitive != Primitive::Cast;
}

// [batch, channels, spatial...] to [batch, pixels..., taps... x channels]
Value patches_of(const Node& convolution, Value image, const Shape& filters) {
  const auto& [strides, padding, dilations, groups, format] =
      convolution.get<ConvolutionAttributes>();
  const Shape& result = convolution.type.shape;
  const int rank = image.rank();
  Shape before(rank);
  Shape after(rank);
  for (int axis = 2; axis < rank; ++axis) {
    before[axis] = max(padding[axis - 2], 0);
    const Size reach =
        (result[axis] - 1) * strides[axis - 2] + (filters[axis] - 1) * dilations[axis - 2] + 1;
    after[axis] = max(reach - padding[axis - 2] - image.size(axis), 0);
  }
  image = pad(image, before, after, 0.0);
  for (int axis = 2; axis < rank; ++axis) {
    const Size skipped = before[axis] - padding[axis - 2];
    image = window(narrow(image, axis, skipped, image.size(axis) - skipped), axis, result[axis],
                   filters[axis], strides[axis - 2], dilations[axis - 2]);
  }
  return shaping::merge_axes(shaping::move_axis(image, 1, image.rank() - 1), rank - 1,
                             image.rank());
}

std::optional<Value> pair_convolution(const Node& node, Value image, Value weights,
                                      const CostModel& costs) {
  // The patches hold each pixel so often at most, which bounds their memory.
  constexpr std::int64_t kMostCopies = 3;
  const auto& attributes = node.get<ConvolutionAttributes>();
  const Shape& result = node.type.shape;
  const Shape filters = weights.shape();
  const Size taps = product(std::span(filters).subspan(2));
  const Size rows = result[0] * product(std::span(result).subspan(2));
  // Putting patches together costs as much again as measuring them.
  const Size columns = taps == 1 ? result[1] : result[1] / 2;
  if (attributes.groups != 1 ||
      !provably_at_most(taps, product(attributes.strides) * kMostCopies) ||
      !costs.is_worth_pairing(rows, columns, filters[1] * taps) ||
      (taps != 1 && !costs.wants_contiguous_channels(filters[1], false))) {
    return std::nullopt;
  }
  const int last = image.rank() - 1;
  const Value by_tap = shaping::merge_axes(shaping::move_axis(weights, 1, last), 1, last + 1);
  const Value matrix = shaping::along(transpose(by_tap, 0, 1), last - 1, last + 1);
  return shaping::move_axis(paired_matmul(patches_of(node, image, filters), matrix), last, 1);
}

std::optional<Value> pair_matmul(const Node& node, Value left, Value right,
                                 const CostModel& costs) {
  const int last = left.rank() - 1;
  const Value weights = without_broadcast(right);
  if (weights.size(last - 1) != left.size(last) || weights.size(last) != node.type.shape[last]) {
    return std::nullopt;
  }
  Size rows = left.size(last - 1);
  for (int axis = 0; axis < last - 1; ++axis) {
    if (weights.size(axis) == 1) rows = rows * left.size(axis);
  }
  if (!costs.is_worth_pairing(rows, weights.size(last), left.size(last))) return std::nullopt;
  return paired_matmul(left, weights);
}

}  // namespace

Graph pair_products(const Graph& graph, const CostModel& costs) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(graph,
                 [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
                   const Node& node = graph.nodes[id];
                   const bool is_matmul = node.primitive == Primitive::MatMul;
                   if ((!is_matmul && node.primitive != Primitive::Convolution) || frozen[id] ||
                       !repeats_frozen(graph, frozen, node.operands[1]) ||
                       !is_plain(node, operands[1]) || quantized_weights_of(graph, node)) {
                     return std::nullopt;
                   }
                   if (is_matmul) return pair_matmul(node, operands[0], operands[1], costs);
                   if (!frozen[node.operands[1]]) return std::nullopt;
                   return pair_convolution(node, operands[0], operands[1], costs);
                 });
}

}  // namespace firesteel::rewrite
