#include "passes/bounds/enclosure.h"

#include <algorithm>

#include "ir/graph/shaping.h"

namespace firesteel::bounds {

using namespace shaping;

bool Enclosure::is_constant() const {
  return std::all_of(coefficients.begin() + 1, coefficients.end(), std::mem_fn(&Interval::is_zero));
}

Enclosure constant_enclosure(Interval value, int degree) {
  Enclosure result{std::vector<Interval>(degree + 1), value};
  result.coefficients[0] = value;
  return result;
}

Enclosure map(const Enclosure& x, const std::function<Interval(Interval)>& linear) {
  return zip(x, x, [&](Interval own, Interval) { return linear(own); });
}

Enclosure zip(const Enclosure& a, const Enclosure& b, const Bilinear& combine) {
  const auto unless_zero = [&](Interval left, Interval right) {
    return left.is_zero() && right.is_zero() ? Interval{} : combine(left, right);
  };
  Enclosure result{{}, unless_zero(a.range, b.range)};
  for (int k = 0; k <= a.degree(); ++k) {
    result.coefficients.push_back(unless_zero(a.coefficients[k], b.coefficients[k]));
  }
  return result;
}

Enclosure choose(Value condition, const Enclosure& a, const Enclosure& b) {
  return zip(a, b, [&](Interval left, Interval right) { return choose(condition, left, right); });
}

Enclosure operator-(const Enclosure& x) {
  return map(x, [](Interval own) { return -own; });
}

Enclosure operator+(const Enclosure& a, const Enclosure& b) { return zip(a, b, std::plus()); }
Enclosure operator-(const Enclosure& a, const Enclosure& b) { return zip(a, b, std::minus()); }

Interval outer_product(Interval a, Interval b) {
  if (a.is_zero() || b.is_zero()) return {};
  if (a.low.size(0) == 1 || b.low.size(0) == 1) return a * b;
  const Interval pairs = map(a, [](Value end) { return unsqueeze(end, 1); }) * b;
  return map(pairs, [](Value end) { return merge_axes(end, 0, 2); });
}

Interval times_offsets(Interval coefficient, Interval offsets) {
  if (coefficient.is_zero()) return {};
  const Size count = offsets.low.size(0);
  offsets = map(offsets, [&](Value end) { return along(end, 0, coefficient.low.rank()); });
  if (count == 1) return coefficient * offsets;
  const Interval rows =
      map(coefficient, [&](Value end) { return regroup(end, 0, 1, {end.size(0) / count, count}); });
  return add_up(rows * offsets, static_cast<double>(count.constant()),
                [](Value terms) { return squeeze(sum(terms, {1}), {1}); });
}

Interval TrustRegion::written_out(const Enclosure& x, int order) const {
  Shape shape = x.range.low.shape();
  shape[0] = product(Shape(order, offsets_.low.size(0)));
  return or_zeros(x.coefficients[order], broadcast(x.range.low, shape));
}

Interval TrustRegion::tail(const Enclosure& x, int order) const {
  if (order == 0 && x.is_constant()) return x.range;
  Interval rest;
  for (int k = x.degree(); k >= order; --k)
    rest = x.coefficients[k] + times_offsets(rest, offsets_);
  return order == 0 ? intersect(x.range, rest) : rest;
}

Interval TrustRegion::power_of_change(const Enclosure& x, int exponent) const {
  const Interval slopes = tail(x, 1);
  if (slopes.is_zero()) return {};
  if (slopes.low.size(0) == 1) return power(slopes, exponent);
  Interval result = slopes;
  for (int k = 1; k < exponent; ++k) result = outer_product(result, slopes);
  return result;
}

// Term i of `a` meets `b` cut down to the degree that is left.
Enclosure TrustRegion::multiply(const Enclosure& a, const Enclosure& b,
                                const Bilinear& product) const {
  const int degree = a.degree();
  const bool is_scaling = a.is_constant() || b.is_constant();
  Enclosure result{std::vector<Interval>(degree + 1),
                   is_scaling ? product(a.range, b.range) : product(range(a), range(b))};
  for (int i = 0; i <= degree; ++i) {
    if (a.coefficients[i].is_zero()) continue;
    for (int k = i; k <= degree; ++k) {
      const Interval factor = k == degree ? tail(b, k - i) : b.coefficients[k - i];
      if (factor.is_zero()) continue;
      result.coefficients[k] = result.coefficients[k] + product(a.coefficients[i], factor);
    }
  }
  return result;
}

// With one variable the remainder is one number at each x, so both orders must hold it.
Enclosure TrustRegion::multiply(const Enclosure& a, const Enclosure& b) const {
  Enclosure result = multiply(a, b, outer_product);
  Interval& last = result.coefficients.back();
  if (offsets_.low.size(0) != 1 || a.is_constant() || b.is_constant() || last.is_zero()) {
    return result;
  }
  last = intersect(last, multiply(b, a, outer_product).coefficients.back());
  return result;
}

Enclosure TrustRegion::square(const Enclosure& x) const {
  const Interval centre = x.coefficients[0];
  std::vector<Interval> terms(x.degree() + 1);
  terms[0] = power(centre, 2);
  terms[1] = centre + (x.degree() == 1 ? range(x) : centre);
  if (x.degree() > 1) terms[2] = point(filled_like(centre.low, 1));
  return compose(terms, x, power(range(x), 2));
}

Enclosure TrustRegion::apply(Function function, const Enclosure& x) const {
  const Interval values = range(x);
  if (x.is_constant()) return constant_enclosure(image(function, values), x.degree());
  return compose(series(function, x.coefficients[0], values, x.degree()), x,
                 image(function, values));
}

Enclosure TrustRegion::compose(const std::vector<Interval>& terms, const Enclosure& x,
                               Interval image) const {
  const int degree = x.degree();
  Enclosure result = constant_enclosure(terms[0], degree);
  result.range = image;
  if (x.is_constant()) return result;
  Enclosure change = x;
  change.coefficients[0] = {};
  change.range = x.range - x.coefficients[0];
  Enclosure raised = change;
  for (int order = 1; order < degree && !terms[order].is_zero(); ++order) {
    if (order > 1) raised = multiply(raised, change, outer_product);
    for (int k = order; k <= degree; ++k) {
      result.coefficients[k] = result.coefficients[k] + terms[order] * raised.coefficients[k];
    }
  }
  Interval& last = result.coefficients[degree];
  last = last + terms[degree] * power_of_change(x, degree);
  return result;
}

}  // namespace firesteel::bounds
