#include "passes/rewrite/winograd_transforms.h"

#include "ir/graph/shaping.h"
#include "passes/rewrite/toom_cook.h"

namespace firesteel::rewrite {
namespace {

using shaping::along;
using shaping::merge_axes;

// Blocks of two. Along one axis, with pixels d and taps g:
//
//   v = (d0 - d2, d1 + d2, d2 - d1, d3 - d1)
//   u = (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//   m = u v
//   y = (m0 + m1 + m2, m1 - m2 + m3)
//
// So v[i] = d[i] +- d[2 - i / 2] and y[a] = m[a] +- m[a + 1] + m[a + 2], which views can say.
namespace two {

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
  const Value one = float_table(graph, {count}, signs);
  return {along(one, down, 6), along(one, across, 6), float_table(graph, shape, products)};
}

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

}  // namespace two

// Blocks of four, one axis at a time.
namespace four {

Value transform_image(Value image, const Size& rows, const Size& columns) {
  const ToomCook method(3);
  const Value bands =
      method.mix_pixels(permute(window(image, 2, rows, 6, 4, 1), {0, 2, 4, 3, 1}), 2);
  return method.mix_pixels(permute(window(bands, 3, columns, 6, 4, 1), {0, 1, 2, 5, 3, 4}), 3);
}

Value transform_products(Value products) {
  const ToomCook method(3);
  const Value bands = materialize(transpose(method.mix_products(products, 3), 3, 4));
  return merge_axes(merge_axes(method.mix_products(bands, 2), 3, 5), 1, 3);
}

}  // namespace four
}  // namespace

Value WinogradTransforms::of_weights(Value weights) const {
  std::vector<float> mix;
  for (const auto& down : of_taps) {
    for (const auto& across : of_taps) {
      for (int tap = 0; tap < 9; ++tap) {
        mix.push_back(static_cast<float>(down.at(tap / 3) * across.at(tap % 3)));
      }
    }
  }
  const Value taps = reshape(weights, {weights.size(0) * weights.size(1), 9});
  const Value mixed =
      matmul(float_table(*weights.graph, {std::ssize(mix) / 9, 9}, mix), transpose(taps, 0, 1));
  return transpose(shaping::regroup(mixed, 1, 2, {weights.size(0), weights.size(1)}), 1, 2);
}

WinogradTransforms winograd_of_two() {
  return {2,
          {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
          two::transform_image,
          two::transform_products};
}

WinogradTransforms winograd_of_four() {
  WinogradTransforms transforms{4, {}, four::transform_image, four::transform_products};
  const ToomCook method(3);
  for (int point = 0; point < method.points(); ++point) {
    transforms.of_taps.push_back(method.mix_of_taps(point));
  }
  return transforms;
}

}  // namespace firesteel::rewrite
