// Along one axis, with pixels d and taps g:
//
//   v = (d0 - d2, d1 + d2, d2 - d1, d3 - d1)
//   u = (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//   m = u v
//   y = (m0 + m1 + m2, m1 - m2 + m3)
//
// So v[i] = d[i] +- d[2 - i / 2] and y[a] = m[a] +- m[a + 1] + m[a + 2], which views can say.
#include "rewrite/winograd.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/shaping.h"
#include "rewrite/frozen.h"
#include "rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

using shaping::along;
using shaping::merge_axes;
using shaping::regroup;

// Below these the transforms, or the larger weights, cost more than the products save.
constexpr std::int64_t kLeastChannels = 64;
constexpr std::int64_t kLeastBlocks = 16;

Value table(Graph& graph, const Shape& shape, const std::vector<float>& numbers) {
  Bytes bytes(numbers.size() * sizeof(float));
  std::memcpy(bytes.data(), numbers.data(), bytes.size());
  return literal(graph, {DType::Float32, shape}, std::move(bytes));
}

// The signs along two axes of a value of six, and their products.
struct Signs {
  Value down;
  Value across;
  Value both;
};

Signs signs_at(Graph& graph, const std::vector<float>& signs, int down, int across) {
  const Size count = std::ssize(signs);
  std::vector<float> products;
  for (const float a : signs) {
    for (const float b : signs) products.push_back(a * b);
  }
  Shape shape(6, 1);
  shape[down] = shape[across] = count;
  const Value one = table(graph, {count}, signs);
  return {along(one, down, 6), along(one, across, 6), table(graph, shape, products)};
}

// [filters, channels, 3, 3] to [16, channels, filters]
Value transform_weights(Value weights) {
  constexpr std::array<std::array<float, 3>, 4> kMix = {
      {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  std::vector<float> mix;
  for (int i = 0; i < 16; ++i) {
    for (int tap = 0; tap < 9; ++tap)
      mix.push_back(kMix.at(i / 4).at(tap / 3) * kMix.at(i % 4).at(tap % 3));
  }
  const Value taps = reshape(weights, {weights.size(0) * weights.size(1), 9});
  const Value mixed = matmul(table(*weights.graph, {16, 9}, mix), transpose(taps, 0, 1));
  return transpose(regroup(mixed, 1, 2, {weights.size(0), weights.size(1)}), 1, 2);
}

// The padded [batch, channels, height, width] to [batch, rows of blocks, 4, 4, blocks in a row,
// channels]
Value transform_image(Value image, const Size& rows, const Size& columns) {
  const Value blocks =
      permute(window(window(image, 2, rows, 4, 2, 1), 3, columns, 4, 2, 1), {0, 2, 4, 5, 3, 1});
  const auto partner = [](Value x, int axis) {
    const Value pair = shaping::unsqueeze(narrow(x, axis, 2, 2, -1), axis + 1);
    Shape shape = pair.shape();
    shape[axis + 1] = 2;
    return merge_axes(broadcast(pair, shape), axis, axis + 2);
  };
  const auto [down, across, both] = signs_at(*image.graph, {-1, 1, -1, -1}, 2, 3);
  Value sum = multiply_add(across, partner(blocks, 3), blocks);
  sum = multiply_add(down, partner(blocks, 2), sum);
  return materialize(multiply_add(both, partner(partner(blocks, 2), 3), sum));
}

// [batch, rows of blocks, 4, 4, blocks in a row, filters] to [batch, height, width, filters]
Value transform_products(Value products) {
  const auto [down, across, both] = signs_at(*products.graph, {1, -1}, 2, 4);
  const Value by_pixel = transpose(products, 3, 4);
  const auto part = [&](int i, int j) { return narrow(narrow(by_pixel, 2, i, 2), 4, j, 2); };
  Value sum = (part(0, 0) + part(0, 2)) + (part(2, 0) + part(2, 2));
  for (const int edge : {0, 2}) {
    sum = multiply_add(across, part(edge, 1), multiply_add(down, part(1, edge), sum));
  }
  return merge_axes(merge_axes(multiply_add(both, part(1, 1), sum), 3, 5), 1, 3);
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
  const Size rows = ceil_divide(result[2], 2);
  const Size columns = ceil_divide(result[3], 2);
  if (std::min(result[1].hint(), image.size(1).hint()) < kLeastChannels ||
      (result[0] * rows * columns).hint() < kLeastBlocks ||
      std::min(rows.hint(), columns.hint()) < 2) {
    return std::nullopt;
  }
  const Shape before = {0, 0, attributes.starts[0], attributes.starts[1]};
  const Shape after = {0, 0, 2 * rows + 2 - before[2] - image.size(2),
                       2 * columns + 2 - before[3] - image.size(3)};
  if (!std::ranges::all_of(after, provably_nonnegative)) return std::nullopt;

  const Value pixels = transform_image(pad(image, before, after, 0.0), rows, columns);
  const Value products = matmul(merge_axes(pixels, 2, 4), transform_weights(weights));
  const Value sums = transform_products(regroup(products, 2, 3, {4, 4}));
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
