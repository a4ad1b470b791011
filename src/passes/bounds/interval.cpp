#include "passes/bounds/interval.h"

#include <algorithm>
#include <cmath>

namespace firesteel::bounds {
namespace {

constexpr double kUnit = 0x1p-52;
// A lower end that has overflowed comes back to this, where sums of such ends still fit.
constexpr double kHuge = 0x1p900;

Value times(Value a, Value b) { return where(equal(a, 0) | equal(b, 0), 0, a * b); }

Value whole_power(Value x, std::int64_t exponent) {
  if (exponent == 1) return x;
  const Value root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

// Keeps the sign of `base` in a power of it that has underflowed.
Value off_zero(Value raised, Value base) {
  return where(equal(raised, 0), where(base < 0, -kTiny, where(base > 0, kTiny, raised)), raised);
}

struct Ball {
  Value middle;
  Value radius;
};

Ball as_ball(Interval x) {
  const Value middle = (x.low + x.high) * 0.5;
  return {middle, maximum(x.high - middle, middle - x.low)};
}

}  // namespace

Value filled_like(Value x, double number) {
  return constant(*x.graph, {DType::Float64, x.shape()}, number);
}

Interval enclose(Value x) {
  const Value wide = cast(x, DType::Float64);
  if (x.dtype() != DType::Float64) return point(wide);
  const Value is_tiny = abs(x) < kTiny;
  const Interval widened = widen(point(x));
  return {where(is_tiny, widened.low, x), where(is_tiny, widened.high, x)};
}

Interval or_zeros(Interval x, Value other) {
  return x.is_zero() ? point(filled_like(other, 0)) : x;
}

Interval map(Interval x, const std::function<Value(Value)>& move) {
  if (x.is_zero()) return x;
  return x.low == x.high ? point(move(x.low)) : Interval{move(x.low), move(x.high)};
}

Interval widen(Interval x, double relative_error) {
  if (x.is_zero()) return x;
  const double grown = 1 + (relative_error + (2 * kUnit));
  const double shrunk = std::max(2 - grown, 0.0);
  return {where(x.low < 0, multiply_add(x.low, grown, -kTiny),
                minimum(maximum(multiply_add(x.low, shrunk, -kTiny), 0), kHuge)),
          where(x.high > 0, multiply_add(x.high, grown, kTiny),
                maximum(minimum(multiply_add(x.high, shrunk, kTiny), 0), -kHuge))};
}

Interval choose(Value condition, Interval a, Interval b) {
  if (a.is_zero() && b.is_zero()) return {};
  a = or_zeros(a, b.low);
  b = or_zeros(b, a.low);
  return {where(condition, a.low, b.low), where(condition, a.high, b.high)};
}

Interval known_if(Value condition, Interval x) {
  return {where(condition, x.low, -kInfinity), where(condition, x.high, kInfinity)};
}

Interval hull(Interval a, Interval b) { return {minimum(a.low, b.low), maximum(a.high, b.high)}; }

Interval intersect(Interval a, Interval b) {
  a = without_nan(a);
  return {where(b.low > a.low, b.low, a.low), where(b.high < a.high, b.high, a.high)};
}

Interval without_nan(Interval x) {
  return {where(equal(x.low, x.low), x.low, -kInfinity),
          where(equal(x.high, x.high), x.high, kInfinity)};
}

Interval operator-(Interval x) {
  return map({x.high, x.low}, [](Value end) { return -end; });
}

Interval operator+(Interval a, Interval b) {
  if (a.is_zero()) return b;
  return b.is_zero() ? a : widen({a.low + b.low, a.high + b.high});
}

Interval operator*(Interval a, Interval b) {
  if (a.is_zero() || b.is_zero()) return {};
  const auto by = [](Interval x, Value factor) {
    return hull(point(times(x.low, factor)), point(times(x.high, factor)));
  };
  if (a.low == a.high) return widen(by(b, a.low));
  return widen(b.low == b.high ? by(a, b.low) : hull(by(a, b.low), by(a, b.high)));
}

Interval scale(Interval x, double factor) {
  if (x.is_zero() || factor == 1) return x;
  if (factor == 0) return point(filled_like(x.low, 0));
  if (factor < 0) return -scale(x, -factor);
  return widen({x.low * factor, x.high * factor}, 32 * kUnit);
}

Interval magnitude(Interval x) {
  return {maximum(maximum(x.low, -x.high), 0), maximum(x.high, -x.low)};
}

Interval reciprocal(Interval x) {
  const Interval inverse = widen({where(equal(x.high, 0), -kInfinity, 1 / x.high),
                                  where(equal(x.low, 0), kInfinity, 1 / x.low)});
  return known_if((x.low >= 0) | (x.high <= 0), inverse);
}

Interval power(Interval x, double exponent) {
  if (exponent == 0) return point(filled_like(x.low, 1));
  if (exponent == 1) return x;
  if (exponent < 0) return reciprocal(power(x, -exponent));
  constexpr double kMostSquarings = 64;
  const bool is_squared = exponent == std::trunc(exponent) && exponent <= kMostSquarings;
  const auto raise = [&](Value base) {
    if (exponent == 0.5) return sqrt(base);
    return off_zero(
        is_squared ? whole_power(base, static_cast<std::int64_t>(exponent)) : pow(base, exponent),
        base);
  };
  // An exponent that was rounded moves the result by as much times its logarithm, below 745.
  const bool is_exact = std::fmod(exponent, 0.5) == 0;
  const double error = kUnit * (is_squared ? exponent : is_exact ? 2 : 1024);
  return widen(map(std::fmod(exponent, 2) == 0 ? magnitude(x) : x, raise), error);
}

double summing_error(double count, double unit) { return std::expm1(count * unit); }

Interval add_up(Interval x, double count, const std::function<Value(Value)>& total) {
  return widen(map(widen(x, summing_error(count, kUnit)), total));
}

// Rump's form, by midpoints and radii, which takes three plain products.
Interval add_up_products(Interval a, Interval b, double count, double relative_error,
                         const std::function<Value(Value, Value)>& total) {
  if (a.is_zero() || b.is_zero()) return {};
  const double own_error = summing_error(count + 8, kUnit);
  const double error = own_error + (relative_error * (1 + own_error));
  const Ball left = as_ball(a);
  const Ball right = as_ball(b);
  const Value middle = total(left.middle, right.middle);
  Value radius = total(abs(left.middle), multiply_add(abs(right.middle), error, right.radius));
  if (a.low != a.high) radius = radius + total(left.radius, abs(right.middle) + right.radius);
  radius = radius * (1 + (2 * error));
  return widen({middle - radius, middle + radius});
}

}  // namespace firesteel::bounds
