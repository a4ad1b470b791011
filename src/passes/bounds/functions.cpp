#include "passes/bounds/functions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace firesteel::bounds {
namespace {

using enum Function::Kind;

// Twice the worst of docs/numerics.md, with room for a few more roundings.
constexpr double kMathError = 0x1p-48;
// Of a bell's weight and polynomial. The largest part is exp(-x^2) with x^2 up to 400.
constexpr double kBellError = 0x1p-42;

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

double binomial(double top, int k) {
  return k == 0 ? 1 : binomial(top, k - 1) * (top - (k - 1)) / k;
}

Interval rising(Interval x, Value (*function)(Value)) {
  return widen(map(x, function), kMathError);
}

// For a function that is above 0 even where it underflows.
Interval positive(Interval x) { return {x.low, maximum(x.high, kTiny)}; }

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value softplus(Value x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

// sin(x + quarters pi / 2)
Interval wave(Interval x, int quarters) {
  const auto at = [&](Value end) {
    const Value height = quarters % 2 == 0 ? sin(end) : cos(end);
    return point(quarters % 4 < 2 ? height : -height);
  };
  const auto misses = [&](int quarter) {
    const auto turns = [&](Value end, double outwards) {
      const Value own = (end * (0.5 * std::numbers::inv_pi)) + ((quarters - quarter) * 0.25);
      return own + ((abs(own) + quarters + 1) * (outwards * kMathError));
    };
    return floor(turns(x.high, 1)) < turns(x.low, -1);
  };
  const Interval ends = widen(hull(at(x.low), at(x.high)), kMathError);
  return {where(misses(3), ends.low, -1), where(misses(1), ends.high, 1)};
}

double clamp(double x, double limit) { return std::clamp(x, -limit, limit); }
Value clamp(Value x, double limit) { return minimum(maximum(x, -limit), limit); }

// A Taylor term of tanh, erf or atan, whose slopes are bells: weight(x) polynomial(t(x)).
class BellTerm {
 public:
  BellTerm(Function::Kind kind, int order) : kind_(kind), order_(order) {
    for (int k = 1; k < order; ++k) {
      std::vector<double> next(k + 1);
      for (int j = 0; j < k; ++j) {
        const double falling = kind == Erf ? 2 : j + (kind == Tanh ? 2 : k + 1);
        next[j + 1] -= falling * polynomial_[j] / (k + 1);
        if (j > 0) next[j - 1] += j * polynomial_[j] / (k + 1);
      }
      polynomial_ = next;
    }
  }

  // The value and a bound on its error, for a double or a Value.
  template <typename Real>
  std::pair<Real, Real> at(Real x) const {
    using std::abs;
    const auto [weight, t] = weight_and_variable(x);
    Real total = (t * 0) + polynomial_.back();
    Real size = abs(total);
    for (int j = order_ - 2; j >= 0; --j) {
      total = (total * t) + polynomial_[j];
      size = (size * abs(t)) + std::abs(polynomial_[j]);
    }
    return {weight * total, ((weight * kBellError) + kTiny) * size};
  }

  // Where it turns. Up to order 20, those points lie within 8 of 0 and over 0.1 apart.
  std::vector<double> turning_points() const {
    const BellTerm slope(kind_, order_ + 1);
    const auto rises = [&](double x) { return slope.at(x).first > 0; };
    std::vector<double> points;
    for (int step = -160; step < 160; ++step) {
      double left = (step + 0.5) / 20;
      double right = (step + 1.5) / 20;
      if (rises(left) == rises(right)) continue;
      for (int halving = 0; halving < 50; ++halving) {
        const double middle = (left + right) / 2;
        (rises(middle) == rises(left) ? left : right) = middle;
      }
      points.push_back(left);
    }
    return points;
  }

 private:
  // Past the clamps the term is below kTiny.
  template <typename Real>
  std::pair<Real, Real> weight_and_variable(Real x) const {
    using std::abs, std::exp, std::sqrt, std::tanh;
    if (kind_ == Tanh) {
      const Real decay = exp(abs(x) * -2);
      return {decay * 4 / ((1 + decay) * (1 + decay)), tanh(x)};
    }
    x = clamp(x, kind_ == Erf ? 20 : 0x1p200);
    if (kind_ == Erf) return {exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi), x};
    const Real root = 1 / sqrt(1 + (x * x));
    Real weight = root;
    for (int k = 0; k < order_; ++k) weight = weight * root;
    return {weight, x * root};
  }

  Function::Kind kind_;
  int order_;
  std::vector<double> polynomial_ = {1};
};

Interval bell_term(Function::Kind kind, int order, Interval x) {
  const BellTerm term(kind, order);
  const auto at = [&](Value end) {
    const auto [value, error] = term.at(end);
    return Interval{value - error, value + error};
  };
  Interval values = hull(at(x.low), at(x.high));
  for (const double turn : term.turning_points()) {
    const auto [value, error] = term.at(turn);
    const Value is_outside = (x.high < turn) | (x.low > turn);
    if (value > 0)
      values.high = where(is_outside, values.high, maximum(values.high, value + error));
    if (value < 0) values.low = where(is_outside, values.low, minimum(values.low, value - error));
  }
  return widen(values);
}

Interval value_on(Function function, Interval x) {
  switch (function.kind) {
    case Exp: return positive(rising(x, exp));
    case Expm1: return rising(x, expm1);
    case Log: return rising(x, log);
    case Log1p: return rising(x, log1p);
    case Power: return power(x, function.exponent);
    case Sin: return wave(x, 0);
    case Cos: return wave(x, 1);
    case Atan: return rising(x, atan);
    case Tanh: return rising(x, tanh);
    case Erf: return rising(x, erf);
    case Erfc: return positive(rising({x.high, x.low}, erfc));
    case Sigmoid: return positive(rising(x, sigmoid));
    default: return positive(rising(x, softplus));
  }
}

// The values on `x` of the function's derivative of this order, over the order's factorial.
Interval term_on(Function function, int order, Interval x) {
  if (order == 0) return value_on(function, x);
  switch (function.kind) {
    case Exp:
    case Expm1: return scale(value_on({Exp}, x), 1 / factorial(order));
    case Log: return scale(term_on({Power, -1}, order - 1, x), 1.0 / order);
    case Log1p: return term_on({Log}, order, x + point(filled_like(x.low, 1)));
    case Power: {
      const Interval term =
          scale(power(x, function.exponent - order), binomial(function.exponent, order));
      // No remainder's formula reaches across a pole.
      return function.exponent < 0 ? known_if((x.low >= 0) | (x.high <= 0), term) : term;
    }
    case Sin: return scale(wave(x, order), 1 / factorial(order));
    case Cos: return scale(wave(x, order + 1), 1 / factorial(order));
    case Erfc: return -bell_term(Erf, order, x);
    case Sigmoid:
      return scale(bell_term(Tanh, order, {x.low * 0.5, x.high * 0.5}), std::ldexp(0.5, -order));
    case Softplus: return scale(term_on({Sigmoid}, order - 1, x), 1.0 / order);
    default: return bell_term(function.kind, order, x);
  }
}

double start_of_domain(Function function) {
  if (function.kind == Log1p) return -1;
  const bool is_root = function.kind == Power && function.exponent != std::trunc(function.exponent);
  return is_root || function.kind == Log ? 0 : -kInfinity;
}

Interval within_domain(Function function, Interval x) {
  const double start = start_of_domain(function);
  if (start == -kInfinity) return x;
  return map(x, [&](Value end) { return maximum(end, start); });
}

}  // namespace

Interval image(Function function, Interval x) {
  return value_on(function, within_domain(function, x));
}

// The remainder over (y - c)^degree is a weighted mean of the last term between c and y. So it lies
// among that term's values, and where the term is monotonic so is the ratio, whose values at the
// ends are then the sharp bounds. See Streeter and Dillon, "Automatically Bounding the Taylor
// Remainder Series".
std::vector<Interval> series(Function function, Interval centre, Interval range, int degree) {
  const double start = start_of_domain(function);
  if (start != -kInfinity) {
    const Value is_inside = centre.low >= start;
    centre = map(centre, [&](Value end) { return where(is_inside, end, std::nan("")); });
  }
  range = within_domain(function, hull(range, centre));
  std::vector<Interval> terms;
  for (int order = 0; order <= degree; ++order) terms.push_back(term_on(function, order, centre));

  const auto ratio_at = [&](Interval y) {
    const Interval step = y - centre;
    Interval polynomial;
    for (int order = degree - 1; order >= 0; --order) polynomial = terms[order] + polynomial * step;
    return (value_on(function, y) - polynomial) * power(step, -degree);
  };
  const auto remainder_on = [&](Interval side, Value end) {
    const Interval next = term_on(function, degree + 1, side);
    Value is_sharp = (next.low >= 0) | (next.high <= 0);
    Interval ratios = hull(terms[degree], ratio_at(point(end)));
    if (function.kind == Softplus && degree == 2) {  // This ratio has one peak, at y = -c.
      const Interval peak =
          map(-centre, [&](Value y) { return minimum(maximum(y, side.low), side.high); });
      ratios = choose(is_sharp, ratios, hull(ratios, ratio_at(peak)));
      is_sharp = equal(end, end);
    }
    return intersect(term_on(function, degree, side),
                     known_if(is_sharp & (abs(end) < kInfinity), ratios));
  };
  terms[degree] = hull(remainder_on({range.low, centre.high}, range.low),
                       remainder_on({centre.low, range.high}, range.high));
  return terms;
}

}  // namespace firesteel::bounds
