#include "passes/rewrite/pair_products.h"

#include "ir/graph/pairing.h"
#include "ir/graph/quantized_weights.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/pack_weights.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/use_bfloat16.h"

namespace firesteel::rewrite {
namespace {

// Packing the weights will ask for the same panels, which are then made once.
Value paired(Value left, Value weights, const CostModel& costs) {
  return paired_matmul(left, weights, panels_of(weights, costs.panel_width_for_pairs()));
}

// Widened 16-bit weights take an instruction of their own at each step.
bool is_plain(const Node& product, Value weights) {
  return product.type.dtype == DType::Float32 && format_in(product.attributes) == ProductFormat{} &&
         without_broadcast(weights).node().primitive != Primitive::Cast &&
         !before_widening(without_broadcast(weights));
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
  return shaping::move_axis(paired(patches_of(node, image, filters), matrix, costs), last, 1);
}

std::optional<Value> pair_matmul(const Node& node, Value left, Value right,
                                 const CostModel& costs) {
  const int last = left.rank() - 1;
  const Value weights = without_broadcast(right);
  if (weights.size(last - 1) != left.size(last) || weights.size(last) != node.type.shape[last]) {
    return std::nullopt;
  }
  Size rows = left.size(last - 1);
  int axis = 0;
  for (; axis < last - 1 && weights.size(axis) == 1; ++axis) rows = rows * left.size(axis);
  for (; axis < last - 1; ++axis) {
    if (weights.size(axis) != left.size(axis)) return std::nullopt;
  }
  if (!costs.is_worth_pairing(rows, weights.size(last), left.size(last))) return std::nullopt;
  return paired(left, weights, costs);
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
