// Interval arithmetic on float64 tensors, as nodes of a graph. Every result is rounded outwards.
//
// An end that is NaN is unknown, so a test of an end must hold for it to be trusted. Zero times
// anything is zero.
#pragma once

#include <functional>
#include <limits>

#include "ir/graph/ops.h"

namespace firesteel::bounds {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Rounding moves the ends this far at least, unless they are 0. So no product of two underflows.
inline constexpr double kTiny = 0x1p-300;

// The default is an exact zero of any shape, which costs no nodes. Arithmetic, `map` and `choose`
// take it; the other functions do not.
struct Interval {
  Value low;
  Value high;

  bool is_zero() const { return low.graph == nullptr; }
};

inline Interval point(Value x) { return {x, x}; }
Value filled_like(Value x, double number);
// `x`, of any real dtype.
Interval enclose(Value x);
// `x`, or zeros in the shape of `other`.
Interval or_zeros(Interval x, Value other);
// For a `move` that only rearranges.
Interval map(Interval x, const std::function<Value(Value)>& move);
// Also covers a rounding of each end. Signs are kept.
Interval widen(Interval x, double relative_error = 0);

Interval choose(Value condition, Interval a, Interval b);
// The whole line where the condition fails.
Interval known_if(Value condition, Interval x);
Interval hull(Interval a, Interval b);
Interval intersect(Interval a, Interval b);
// Gives infinities for unknown ends.
Interval without_nan(Interval x);

Interval operator-(Interval x);
Interval operator+(Interval a, Interval b);
inline Interval operator-(Interval a, Interval b) { return a + -b; }
Interval operator*(Interval a, Interval b);
// The factor may carry a few roundings.
Interval scale(Interval x, double factor);
Interval magnitude(Interval x);
Interval reciprocal(Interval x);
// Unless the exponent is whole, `x` must not be negative.
Interval power(Interval x, double exponent);

// How far off, relatively, each term may count in a sum of `count` with this rounding unit.
double summing_error(double count, double unit);
// `total` adds up to `count` elements into each of its results.
Interval add_up(Interval x, double count, const std::function<Value(Value)>& total);
// Likewise for one that adds up products of an element of `a` and one of `b`. Each of those may be
// off by `relative_error` besides.
Interval add_up_products(Interval a, Interval b, double count, double relative_error,
                         const std::function<Value(Value, Value)>& total);

}  // namespace firesteel::bounds
