#include "passes/rewrite/winograd.h"

#include <algorithm>

#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/toom_cook.h"
#include "passes/rewrite/winograd_guard.h"
#include "passes/rewrite/winograd_transforms.h"

namespace firesteel::rewrite {
namespace {

using shaping::merge_axes;
using shaping::regroup;

std::optional<Value> in_two_dimensions(const Node& node, Value image, Value weights,
                                       const CostModel& costs) {
  const auto& attributes = node.get<ConvolutionAttributes>();
  const Shape& result = node.type.shape;
  // A shorter sum rounds so little that the transforms would set a network's error.
  constexpr std::int64_t kLeastSummedChannels = 64;
  if (attributes.strides != Shape{1, 1} || image.size(1).hint() < kLeastSummedChannels ||
      weights.shape() != Shape{result[1], image.size(1), 3, 3}) {
    return std::nullopt;
  }
  const std::optional<int> wanted = costs.winograd_side(result, min(result[1], image.size(1)));
  if (!wanted) return std::nullopt;
  const WinogradTransforms transforms = *wanted == 4 ? winograd_of_four() : winograd_of_two();
  const std::int64_t side = transforms.side;
  const Size rows = ceil_divide(result[2], side);
  const Size columns = ceil_divide(result[3], side);
  const Shape before = {0, 0, attributes.padding_before[0], attributes.padding_before[1]};
  const Shape after = {0, 0, side * rows + 2 - before[2] - image.size(2),
                       side * columns + 2 - before[3] - image.size(3)};
  if (!std::ranges::all_of(after, provably_nonnegative)) return std::nullopt;

  const Value pixels = transforms.of_image(pad(image, before, after, 0.0), rows, columns);
  const Value products = matmul(merge_axes(pixels, 2, 4), transforms.of_weights(weights));
  const Value sums = transforms.of_products(regroup(products, 2, 3, {side + 2, side + 2}));
  return guard_blocks({image, before, after, weights, attributes.strides, side},
                      narrow(narrow(sums, 1, 0, result[2]), 2, 0, result[3]));
}

// A signal with a stride is as many interleaved signals, or phases, each with a share of the taps.
// Those with two or three take Toom-Cook's method, and those with one an ordinary convolution.
std::optional<Value> in_one_dimension(const Node& node, Value signal, Value weights,
                                      const CostModel& costs) {
  const Shape& result = node.type.shape;
  const Size& stride = node.get<ConvolutionAttributes>().strides[0];
  const Size& length = weights.size(2);
  if (!stride.is_constant() || !length.is_constant()) return std::nullopt;
  const Size taps = ceil_divide(length, stride);
  const Size phases = length - (taps - 1) * stride;  // That have so many.
  const Size blocks = ceil_divide(result[2], ToomCook::kResults);
  if ((taps != 2 && length != 3 * stride) ||
      !costs.is_toom_cook_worthwhile(result[0], blocks, min(result[1], phases * signal.size(1)))) {
    return std::nullopt;
  }
  const ToomCook method(static_cast<int>(taps.constant()));
  // [..., count * stride] to [count, ..., phases]
  const auto by_phase = [&](Value x, const Size& count) {
    const int last = x.rank() - 1;
    return shaping::move_axis(
        narrow(regroup(x, last, last + 1, {count, stride}), last + 1, 0, phases), last, 0);
  };
  const Size& before = node.get<ConvolutionAttributes>().padding_before[0];
  const Size span = stride * method.points();
  const Size after =
      max((blocks - 1) * ToomCook::kResults * stride + span - before - signal.size(2), 0);
  const Value windows = window(pad(signal, {0, 0, before}, {0, 0, after}, 0.0), 2, blocks, span,
                               stride * ToomCook::kResults, 1);
  // [batch, blocks, points, phases, channels]
  const Value pixels =
      method.mix_pixels(permute(by_phase(windows, method.points()), {1, 3, 0, 4, 2}), 2);
  const Value whole_taps = pad(weights, {0, 0, 0}, {0, 0, taps * stride - length}, 0.0);
  // [points, phases, channels, filters]
  const Value mixed = method.mix_taps(permute(by_phase(whole_taps, taps), {0, 3, 2, 1}), 0);
  const Value products = matmul(transpose(merge_axes(pixels, 3, 5), 1, 2), merge_axes(mixed, 1, 3));
  const Value by_sample = merge_axes(method.mix_products(transpose(products, 1, 2), 2), 1, 3);
  Value sums = narrow(by_sample, 1, 0, result[2]);
  if (phases != stride) {
    ConvolutionAttributes shifted = node.get<ConvolutionAttributes>();
    shifted.padding_before[0] = before - phases;
    const Value single_taps = narrow(weights, 2, phases, stride - phases);
    const Value rest = add_node(*signal.graph, Primitive::Convolution,
                                std::array{signal, single_taps}, node.type, shifted);
    sums = transpose(rest, 1, 2) + sums;
  }
  return guard_blocks(
      {signal, {0, 0, before}, {0, 0, after}, weights, {stride}, ToomCook::kResults}, sums);
}

bool is_plain(const Node& convolution, Value weights) {
  const auto& attributes = convolution.get<ConvolutionAttributes>();
  const auto is_padding = [](const Size& size) {
    return size.is_constant() && size.constant() >= 0;
  };
  return weights.dtype() == DType::Float32 && attributes.groups == 1 &&
         attributes.dilations == Shape(attributes.dilations.size(), 1) &&
         std::ranges::all_of(attributes.padding_before, is_padding) &&
         // Widened 16-bit weights would no longer be small.
         weights.node().primitive != Primitive::Cast;
}

}  // namespace

Graph use_winograd(const Graph& graph, const CostModel& costs) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (node.primitive != Primitive::Convolution || frozen[id] || !frozen[node.operands[1]] ||
            !is_plain(node, operands[1])) {
          return std::nullopt;
        }
        return node.type.rank() == 3 ? in_one_dimension(node, operands[0], operands[1], costs)
                                     : in_two_dimensions(node, operands[0], operands[1], costs);
      });
}

}  // namespace firesteel::rewrite
