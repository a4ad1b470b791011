#include "rewrite/winograd.h"

#include <algorithm>

#include "graph/shaping.h"
#include "rewrite/frozen.h"
#include "rewrite/rebuild.h"
#include "rewrite/winograd_transforms.h"

namespace firesteel::rewrite {
namespace {

using shaping::merge_axes;
using shaping::regroup;

// Below these the transforms, or the larger weights, cost more than the products save.
constexpr std::int64_t kLeastChannels = 64;
constexpr std::int64_t kLeastBlocks = 16;

// Blocks of four make the weights four times as large, which only enough of them repay.
constexpr std::int64_t kChannelsForABlockOfFour = 16;

WinogradTransforms transforms_for(const Shape& result, std::int64_t channels) {
  const auto blocks = [&](std::int64_t side) {
    return (result[0] * ceil_divide(result[2], side) * ceil_divide(result[3], side)).hint();
  };
  // Ragged edges must leave a saving of a fifth, for the longer transforms.
  const bool saves =
      36 * blocks(4) * 5 <= 16 * blocks(2) * 4 && min(result[2], result[3]).hint() > 4;
  return saves && blocks(4) >= std::max(kLeastBlocks, channels / kChannelsForABlockOfFour)
             ? winograd_of_four()
             : winograd_of_two();
}

std::optional<Value> by_winograd(const Node& node, Value image, Value weights) {
  const Attributes& attributes = node.attributes;
  const Shape& result = node.type.shape;
  const Shape ones = {1, 1};
  const auto is_padding = [](const Size& size) {
    return size.is_constant() && size.constant() >= 0;
  };
  if (weights.dtype() != DType::Float32 || attributes.steps != ones ||
      attributes.dilations != ones || !std::ranges::all_of(attributes.starts, is_padding) ||
      weights.shape() != Shape{result[1], image.size(1), 3, 3} ||
      // Widened 16-bit weights would no longer be small.
      weights.node().primitive == Primitive::Cast) {
    return std::nullopt;
  }
  const std::int64_t channels = std::min(result[1].hint(), image.size(1).hint());
  const WinogradTransforms transforms = transforms_for(result, channels);
  const std::int64_t side = transforms.side;
  const Size rows = ceil_divide(result[2], side);
  const Size columns = ceil_divide(result[3], side);
  if (channels < kLeastChannels || (result[0] * rows * columns).hint() < kLeastBlocks ||
      std::min(rows.hint(), columns.hint()) < 2) {
    return std::nullopt;
  }
  const Shape before = {0, 0, attributes.starts[0], attributes.starts[1]};
  const Shape after = {0, 0, side * rows + 2 - before[2] - image.size(2),
                       side * columns + 2 - before[3] - image.size(3)};
  if (!std::ranges::all_of(after, provably_nonnegative)) return std::nullopt;

  const Value pixels = transforms.of_image(pad(image, before, after, 0.0), rows, columns);
  const Value products = matmul(merge_axes(pixels, 2, 4), transforms.of_weights(weights));
  const Value sums = transforms.of_products(regroup(products, 2, 3, {side + 2, side + 2}));
  return shaping::move_axis(materialize(narrow(narrow(sums, 1, 0, result[2]), 2, 0, result[3])), 3,
                            1);
}

}  // namespace

Graph use_winograd(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (node.primitive != Primitive::Convolution || frozen[id] || !frozen[node.operands[1]])
          return std::nullopt;
        return by_winograd(node, operands[0], operands[1]);
      });
}

}  // namespace firesteel::rewrite
