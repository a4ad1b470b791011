#include "passes/rewrite/toom_cook.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

// They are exact in float32, and round less than the usual 1 and 2.
constexpr std::array kFinitePoints = {0.0, 0.625, -0.625, 1.5, -1.5};

Value factors(Value like, int axis, int count, const std::function<double(int)>& factor) {
  std::vector<float> numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = static_cast<float>(factor(i));
  return shaping::along(float_table(*like.graph, {count}, numbers), axis, like.rank());
}

// result[i] = sum(k) factor(i, k) * x[k] along `axis`, for i < count.
Value mixed(Value x, int axis, int count, const std::function<double(int, int)>& factor) {
  const auto column = [&](int k) {
    return factors(x, axis, count, [&](int i) { return factor(i, k); });
  };
  Value sum = narrow(x, axis, 0, 1) * column(0);
  for (int k = 1; k < x.size(axis).constant(); ++k) {
    sum = multiply_add(narrow(x, axis, k, 1), column(k), sum);
  }
  return sum;
}

}  // namespace

Value float_table(Graph& graph, const Shape& shape, const std::vector<float>& numbers) {
  Bytes bytes(numbers.size() * sizeof(float));
  std::memcpy(bytes.data(), numbers.data(), bytes.size());
  return literal(graph, {DType::Float32, shape}, std::move(bytes));
}

// The coefficients of the polynomial that is zero at every finite point but this one.
std::array<double, 6> ToomCook::zero_elsewhere(int point) const {
  std::array<double, 6> coefficients = {1};
  for (int other = 0; other < infinity_; ++other) {
    if (other == point) continue;
    for (int k = infinity_; k >= 0; --k) {
      coefficients.at(k) =
          (k > 0 ? coefficients.at(k - 1) : 0) - (kFinitePoints.at(other) * coefficients.at(k));
    }
  }
  return coefficients;
}

// x^power at a point, for polynomials of this degree.
double ToomCook::power_at(int point, int power, int degree) const {
  if (point == infinity_) return power == degree ? 1 : 0;
  return std::pow(kFinitePoints.at(point), power);
}

std::array<double, 3> ToomCook::mix_of_taps(int point) const {
  double divisor = 1;
  for (int other = 0; other < infinity_ && point != infinity_; ++other) {
    if (other != point) divisor *= kFinitePoints.at(point) - kFinitePoints.at(other);
  }
  std::array<double, 3> mix{};
  for (int tap = 0; tap < taps_; ++tap) mix.at(tap) = power_at(point, tap, taps_ - 1) / divisor;
  return mix;
}

Value ToomCook::mix_taps(Value x, int axis) const {
  return mixed(x, axis, points(), [&](int point, int tap) { return mix_of_taps(point).at(tap); });
}

// The first and the last pixel each count in one result alone, the one in their own position.
Value ToomCook::mix_pixels(Value x, int axis) const {
  Value sum = x * factors(x, axis, points(),
                          [&](int i) { return i % infinity_ == 0 ? zero_elsewhere(i).at(i) : 0; });
  for (int k = 1; k < infinity_; ++k) {
    sum = multiply_add(narrow(x, axis, k, 1),
                       factors(x, axis, points(), [&](int i) { return zero_elsewhere(i).at(k); }),
                       sum);
  }
  return materialize(sum);
}

Value ToomCook::mix_products(Value x, int axis) const {
  return mixed(x, axis, kResults,
               [&](int power, int point) { return power_at(point, power, kResults - 1); });
}

}  // namespace firesteel::rewrite
