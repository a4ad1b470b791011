#include "passes/bounds/piecewise.h"

namespace firesteel::bounds {
namespace {

Value as_number(Value truth) { return cast(truth, DType::Float64); }

Value is_true_at_centre(const Condition& x) { return x.flips.coefficients[0].low > 0; }
Value is_false_at_centre(const Condition& x) { return x.flips.coefficients[0].high < 1; }
Value never_flips(const Condition& x) { return x.flips.range.high < 1; }

// The most that (step - distance) / step^degree comes to, for steps from `distance` to `reach`.
Value steepest_overshoot(Value distance, Value reach, int degree) {
  if (degree == 1) return 1 - (distance / reach) + 0x1p-51;
  const Value step = minimum(reach, distance * (degree / (degree - 1.0)));
  return widen(point(step - distance) * power(point(step), -degree), 0x1p-48).high;
}

}  // namespace

Condition constant_condition(Value truth, int degree) {
  Condition result{constant_enclosure(point(as_number(truth)), degree)};
  result.flips.range = point(filled_like(truth, 0));
  return result;
}

Condition doubted_if(Value is_unknown, Condition x) {
  for (Interval* truths : {x.flips.coefficients.data(), &x.flips.range}) {
    *truths = {where(is_unknown, 0, truths->low), where(is_unknown, 1, truths->high)};
  }
  return x;
}

Condition operator~(Condition x) {
  Interval& centre = x.flips.coefficients[0];
  centre = {1 - centre.high, 1 - centre.low};
  return x;
}

// A true one flips when either does. A false one needs each false operand to flip, so one will do.
Condition operator&(const Condition& a, const Condition& b) {
  const Value hangs_on_a = is_false_at_centre(a) & (never_flips(a) | ~is_false_at_centre(b));
  Condition result{
      choose(hangs_on_a, a.flips, choose(is_false_at_centre(b), b.flips, a.flips + b.flips))};
  const Interval left = a.flips.coefficients[0];
  const Interval right = b.flips.coefficients[0];
  result.flips.coefficients[0] = {minimum(left.low, right.low), minimum(left.high, right.high)};
  result.flips.range.high = minimum(result.flips.range.high, 1);
  return result;
}

Condition Pieces::less(const Enclosure& a, const Enclosure& b) const {
  const Enclosure gap = b - a;
  const Interval range = region_.range(gap);
  const Interval centre = gap.coefficients[0];
  const Value always = range.low > 0;
  const Value never = range.high <= 0;
  const Value is_true = always | (~never & (centre.low > 0));
  const Value is_false = never | (~always & (centre.high < 0));
  const Value flips_further_out = (is_true | is_false) & ~(always | never);

  Enclosure flips = constant_enclosure({as_number(is_true), as_number(~is_false)}, a.degree());
  flips.range = {filled_like(always, 0), as_number(~(always | never))};
  // It flips once the gap has changed by its own size, and 1 = (change / change)^k.
  const Interval inverse = hull(reciprocal(-centre), point(flips.range.low));
  for (int k = 1; k <= a.degree(); ++k) {
    flips.coefficients[k] =
        choose(flips_further_out, power(inverse, k) * region_.power_of_change(gap, k), {});
  }
  return {flips};
}

Enclosure Pieces::select(const Condition& condition, const Enclosure& a, const Enclosure& b) const {
  const Value is_true = is_true_at_centre(condition);
  Enclosure result = choose(is_true, a, b);
  const Enclosure jump = choose(is_true, b, a) - result;
  const int degree = a.degree();
  for (int k = 0; k <= degree; ++k) {
    const Enclosure& flips = condition.flips;
    const Interval flip = k == degree ? flips.range : flips.coefficients[degree - k];
    result.coefficients[degree] =
        result.coefficients[degree] + outer_product(jump.coefficients[k], flip);
  }
  result.range = choose(never_flips(condition), result.range, hull(a.range, b.range));
  return choose(is_true | is_false_at_centre(condition), result, either(a, b));
}

// The centre's piece, plus the other's lead over it where that is positive.
Enclosure Pieces::maximum(const Enclosure& a, const Enclosure& b) const {
  const Enclosure gap = a - b;
  const Interval range = region_.range(gap);
  const Interval centre = gap.coefficients[0];
  const Value a_leads = (range.low >= 0) | (~(range.high <= 0) & (centre.low > 0));
  const Value never_overtaken = (range.low >= 0) | (range.high <= 0);
  const Interval start = choose(a_leads, -centre, centre);
  const Value reach = (choose(a_leads, -range, range) - start).high;

  const int degree = a.degree();
  const Value steepest = steepest_overshoot(-start.high, reach, degree);
  const Interval overshoot{filled_like(steepest, 0), where(never_overtaken, 0, steepest)};
  Enclosure result = choose(a_leads, a, b);
  result.coefficients[degree] =
      result.coefficients[degree] +
      (degree % 2 == 0 ? overshoot : choose(a_leads, -overshoot, overshoot)) *
          region_.power_of_change(gap, degree);
  result = choose(never_overtaken | (start.high < 0), result, either(a, b));
  const Interval left = region_.range(a);
  const Interval right = region_.range(b);
  result.range = {firesteel::maximum(left.low, right.low),
                  firesteel::maximum(left.high, right.high)};
  return result;
}

Enclosure Pieces::either(const Enclosure& a, const Enclosure& b) const {
  Enclosure result = zip(a, b, [](Interval left, Interval right) {
    return hull(or_zeros(left, right.low), or_zeros(right, left.low));
  });
  if (at_kinks_ == AtKinks::WideCoefficients) return result;
  Value agree;
  for (int k = 0; k < a.degree(); ++k) {
    const Interval gap = a.coefficients[k] - b.coefficients[k];
    if (gap.is_zero()) continue;
    const Value overlap = reduce((gap.low <= 0) & (gap.high >= 0), Primitive::Minimum, {0});
    agree = k == 0 ? overlap : agree & overlap;
  }
  result.coefficients.back() = known_if(agree, region_.written_out(result, a.degree()));
  return result;
}

}  // namespace firesteel::bounds
