// Toom-Cook's method along one axis: four results of a correlation with two or three taps, from
// five or six products. Pixels and taps are polynomials, which are evaluated at as many points.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

class ToomCook {
 public:
  static constexpr int kResults = 4;

  explicit ToomCook(int taps) : taps_(taps), infinity_(taps + kResults - 2) {}

  int points() const { return infinity_ + 1; }
  // What the weight at a point takes from each tap.
  std::array<double, 3> mix_of_taps(int point) const;
  // Each turns the length of `axis` from the first into the second:
  Value mix_taps(Value x, int axis) const;      // taps, points
  Value mix_pixels(Value x, int axis) const;    // points, points
  Value mix_products(Value x, int axis) const;  // points, results

 private:
  std::array<double, 6> zero_elsewhere(int point) const;
  double power_at(int point, int power, int degree) const;

  int taps_;
  int infinity_;  // The last point.
};

Value float_table(Graph& graph, const Shape& shape, const std::vector<float>& numbers);

}  // namespace firesteel::rewrite
