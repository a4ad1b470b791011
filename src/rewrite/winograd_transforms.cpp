#include "rewrite/winograd_transforms.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "graph/shaping.h"

namespace firesteel::rewrite {
namespace {

using shaping::along;
using shaping::merge_axes;

Value table(Graph& graph, const Shape& shape, const std::vector<float>& numbers) {
  Bytes bytes(numbers.size() * sizeof(float));
  std::memcpy(bytes.data(), numbers.data(), bytes.size());
  return literal(graph, {DType::Float32, shape}, std::move(bytes));
}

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
  const Value one = table(graph, {count}, signs);
  return {along(one, down, 6), along(one, across, 6), table(graph, shape, products)};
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

// Blocks of four, one axis at a time. This is Toom-Cook: polynomials are evaluated at these points
// and at infinity. They are exact in float32, and round less than the usual 1 and 2.
namespace four {

constexpr std::array kPoints = {0.0, 0.625, -0.625, 1.5, -1.5};
constexpr int kInfinity = 5;

// The coefficients of the polynomial that is zero at every finite point but this one.
std::array<double, 6> zero_elsewhere(int point) {
  std::array<double, 6> coefficients = {1};
  for (int other = 0; other < kInfinity; ++other) {
    if (other == point) continue;
    for (int k = 5; k >= 0; --k) {
      coefficients.at(k) =
          (k > 0 ? coefficients.at(k - 1) : 0) - (kPoints.at(other) * coefficients.at(k));
    }
  }
  return coefficients;
}

// x^power at a point, for polynomials of this degree.
double power_at(int point, int power, int degree) {
  if (point == kInfinity) return power == degree ? 1 : 0;
  return std::pow(kPoints.at(point), power);
}

std::array<double, 3> mix_of_taps(int point) {
  double divisor = 1;
  for (int other = 0; other < kInfinity && point != kInfinity; ++other) {
    if (other != point) divisor *= kPoints.at(point) - kPoints.at(other);
  }
  return {power_at(point, 0, 2) / divisor, power_at(point, 1, 2) / divisor,
          power_at(point, 2, 2) / divisor};
}

Value factors(Value like, int axis, int count, const std::function<double(int)>& factor) {
  std::vector<float> numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = static_cast<float>(factor(i));
  return along(table(*like.graph, {count}, numbers), axis, like.rank());
}

// Pixels 0 and 5 each count in one result alone, the one in their own position.
Value mix_pixels(Value x, int axis) {
  Value sum = x * factors(x, axis, 6,
                          [](int i) { return i % kInfinity == 0 ? zero_elsewhere(i).at(i) : 0; });
  for (int k = 1; k < 5; ++k) {
    sum = multiply_add(narrow(x, axis, k, 1),
                       factors(x, axis, 6, [&](int i) { return zero_elsewhere(i).at(k); }), sum);
  }
  return materialize(sum);
}

Value mix_products(Value x, int axis) {
  const auto powers = [&](int point) {
    return factors(x, axis, 4, [&](int power) { return power_at(point, power, 3); });
  };
  Value sum = narrow(x, axis, 0, 1) * powers(0);
  for (int point = 1; point <= kInfinity; ++point) {
    sum = multiply_add(narrow(x, axis, point, 1), powers(point), sum);
  }
  return sum;
}

Value transform_image(Value image, const Size& rows, const Size& columns) {
  const Value bands = mix_pixels(permute(window(image, 2, rows, 6, 4, 1), {0, 2, 4, 3, 1}), 2);
  return mix_pixels(permute(window(bands, 3, columns, 6, 4, 1), {0, 1, 2, 5, 3, 4}), 3);
}

Value transform_products(Value products) {
  const Value bands = materialize(transpose(mix_products(products, 3), 3, 4));
  return merge_axes(merge_axes(mix_products(bands, 2), 3, 5), 1, 3);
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
      matmul(table(*weights.graph, {std::ssize(mix) / 9, 9}, mix), transpose(taps, 0, 1));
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
  for (int point = 0; point <= four::kInfinity; ++point)
    transforms.of_taps.push_back(four::mix_of_taps(point));
  return transforms;
}

}  // namespace firesteel::rewrite
