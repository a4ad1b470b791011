// Special functions, from their series and integrals. They are computed in float64, which absorbs
// the cancellation in these formulas, so none needs a table of fitted coefficients.
#include <array>
#include <cmath>
#include <numbers>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

// B2, B4, B6, ...
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, asymptotic series in these numbers are as exact as float64.
constexpr int kShift = 10;

Value precise(Value x) { return to(x, DType::Float64); }

template <Value (*Function)(Value)>
Value precisely(Value x) {
  return to(Function(precise(x)), x.dtype());
}

// `Function`, whose derivative is Slope(x, y). It is stated twice to serve the second one too.
template <Value (*Function)(Value), Value (*Slope)(Value, Value)>
Value sloped(Value x) {
  const Value y = Function(x);
  return with_slope(y, x, Slope(x, with_slope(y, x, Slope(x, y))));
}

// The sum of term(0), ..., term(count - 1), as a loop that keeps the code short.
template <typename Term>
Value sum_of(Value like, std::int64_t count, Term term) {
  const Value k = along(precise(iota(*like.graph, count)), 0, like.rank() + 1);
  return squeeze(sum(term(k), {0}), {0});
}

// The sum of B(2k) x^(k - 1) / divisor(2k) over k = 1, 2, ...
template <typename Divisor>
Value bernoulli_series(Value x, Divisor divisor) {
  Value total = number_like(x, 0);
  for (int k = kBernoulli.size(); k > 0; --k) {
    total = total * x + kBernoulli[k - 1] / divisor(2 * k);
  }
  return total;
}

Value is_whole(Value x) { return equal(x, floor(x)); }

// Stirling's series at a shifted argument, and the reflection formula below zero.
Value stirling(Value x) {
  const Value a = abs(x);
  Value rising = a;
  for (int k = 1; k < kShift; ++k) rising = rising * (a + k);
  const Value z = where(a < kShift, a + kShift, a);
  const Value tail = bernoulli_series(1 / square(z), [](int n) { return n * (n - 1); }) / z;
  const Value positive =
      (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) + tail - log(where(a < kShift, rising, 1));
  const Value negative = std::log(pi) - log(a) - log(abs(sin(pi * (x - round(x))))) - positive;
  return where(is_infinite(x), kInfinity,
               where(equal(x, 1) | equal(x, 2), 0, where(x < 0, negative, positive)));
}

Value digamma_series(Value x) {
  const Value a = where(x < 0, 1 - x, x);
  const Value z = a + kShift;
  const Value inverse_square = 1 / square(z);
  Value result =
      log(z) - 0.5 / z - bernoulli_series(inverse_square, [](int n) { return n; }) * inverse_square;
  for (int k = 0; k < kShift; ++k) result = result - 1 / (a + k);
  const Value angle = pi * (x - round(x));
  result = where(x < 0, where(is_whole(x), kNan, result - pi * cos(angle) / sin(angle)), result);
  return where(equal(x, 0), -1 / x, result);
}

// The sum of (q + k)^-s over k = 0, 1, ... for positive q, by Euler and Maclaurin's formula.
Value zeta_of_positive(Value s, Value q) {
  const Value z = q + kShift;
  Value tail = z / (s - 1) + 0.5;
  Value factor = s / (2 * z);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    tail = tail + factor * kBernoulli[k - 1];
    factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (square(z) * ((2 * k + 1) * (2 * k + 2)));
  }
  const Value last = pow(z, -s);
  return sum_of(tail, kShift, [&](Value k) { return pow(q + k, -s); }) +
         where(equal(last, 0), 0, last * tail);
}

// Below zero s is whole, and the terms with a negative base are a difference of two such sums.
Value zeta_series(Value s, Value q) {
  const Value positive = zeta_of_positive(s, where(q < 0, q - floor(q), q));
  const Value mirrored = zeta_of_positive(s, ceil(q) - q) - zeta_of_positive(s, 1 + abs(q));
  const Value negative = positive + where(is_whole(s * 0.5), mirrored, -mirrored);
  const Value left = where(is_whole(q), kInfinity, where(is_whole(s), negative, kNan));
  return where(equal(s, 1), kInfinity, where(s < 1, kNan, where(q <= 0, left, positive)));
}

// With `depth` derivatives by q.
Value zeta(Value s, Value q, int depth = 2) {
  const Value y = zeta_series(s, q);
  return depth == 0 ? y : with_slope(y, q, -s * zeta(s + 1, q, depth - 1));
}

Value digamma(Value x) { return with_slope(digamma_series(x), x, zeta(number_like(x, 2), x, 1)); }

Value log_gamma(Value x) { return with_slope(stirling(x), x, digamma(x)); }

Value multivariate_log_gamma(Value x, std::int64_t order) {
  require(order >= 1, "p has to be at least 1");
  const Value total = sum_of(x, order, [&](Value k) { return log_gamma(precise(x) - 0.5 * k); });
  return to(total + static_cast<double>(order * (order - 1)) / 4 * std::log(pi), x.dtype());
}

Value polygamma(std::int64_t order, Value x) {
  require(order >= 0, "n must not be negative");
  if (order == 0) return precisely<digamma>(x);
  const double scale = std::tgamma(static_cast<double>(order + 1)) * (order % 2 == 0 ? -1 : 1);
  return to(scale * zeta(number_like(precise(x), order + 1), precise(x)), x.dtype());
}

// As in eager, only x has a gradient.
template <bool Upper>
Value incomplete_gamma(Value shape, Value limit) {
  constexpr std::int64_t kElementsOfTask = 256;
  constexpr std::int64_t kWorkOfElement = 400;
  require(is_float(shape.dtype()), "it needs a floating-point dtype");
  const Shape sizes = broadcast_shape({shape, limit});
  const Size count = product(sizes);
  const Value a = stretch(precise(shape), sizes);
  const Value x = stretch(precise(limit), sizes);
  const Value y = routine(*x.graph,
                          {.name = "incomplete_gamma",
                           .arguments = {count, kElementsOfTask, Upper ? 1 : 0},
                           .tasks = ceil_divide(count, kElementsOfTask),
                           .work = count * kWorkOfElement},
                          Values{a, detach(x)}, {x.node().type})[0];
  const Value density = exp((a - 1) * log(x) - x - log_gamma(a));
  return to(with_slopes(y, {{y, 1}, {x, Upper ? -density : density}}), shape.dtype());
}

// The y >= 0 with erf(y) = area and erfc(y) = rest: each of the two is exact where it is small.
// Halley's method, from Winitzki's estimate.
Value invert_error_function(Value area, Value rest) {
  constexpr double kShape = 0.147;
  const Value w = log(rest * (1 + area));
  const Value b = 2 / (pi * kShape) + 0.5 * w;
  Value y = sqrt(maximum(sqrt(square(b) - w / kShape) - b, 0));
  for (int step = 0; step < 4; ++step) {
    const Value excess = where(area < 0.5, erf(y) - area, rest - erfc(y));
    y = y - excess / (2 * inv_sqrtpi * exp(-square(y)) + y * excess);
  }
  return where(equal(rest, 0), kInfinity, y);
}

Value inverse_erf(Value x) { return copy_sign(invert_error_function(abs(x), 1 - abs(x)), x); }

Value normal_quantile(Value p) {
  const Value centred = 2 * p - 1;
  return sqrt2 * copy_sign(invert_error_function(abs(centred), 2 * minimum(p, 1 - p)), centred);
}

// exp(x^2) erfc(x). The asymptotic series takes over before erfc underflows.
Value scaled_erfc(Value x) {
  Value series = number_like(x, 1);
  for (int k = 7; k > 0; --k) series = 1 - series * (k - 0.5) / square(x);
  return where(x < 25, exp(square(x)) * erfc(x), series * inv_sqrtpi / x);
}

Value log_normal_cdf(Value x) {
  const Value t = x / sqrt2;
  return where(x < -1, log(0.5 * scaled_erfc(-t)) - square(t), log1p(-0.5 * erfc(t)));
}

// The Bessel functions are integrals of periodic functions, for which the midpoint rule converges
// faster than any power. Above kFar their asymptotic series take over.
constexpr double kFar = 25;
constexpr int kMidpoints = 32;
constexpr int kAsymptoticTerms = 16;

// The mean of wave(cos t) (x sin^2 t)^Order over t in (0, pi).
template <int Order, typename Wave>
Value poisson_integral(Value x, Wave wave) {
  const Value total = sum_of(x, kMidpoints, [&](Value k) {
    const Value angle = (k + 0.5) * (pi / kMidpoints);
    return Order == 0 ? wave(cos(angle)) : wave(cos(angle)) * square(sin(angle));
  });
  return (Order == 0 ? total : total * x) / kMidpoints;
}

// The ratio of term k to term k - 1 in Hankel's series, but for a factor 1 / x.
constexpr double hankel_ratio(double order, int k) {
  return (4 * order * order - (2.0 * k - 1) * (2.0 * k - 1)) / (8 * k);
}

// exp(-|x|) I(x)
template <int Order>
Value scaled_bessel_i(Value x) {
  const Value a = abs(x);
  const Value near = poisson_integral<Order>(a, [&](Value c) { return exp(a * (c - 1)); });
  Value series = number_like(x, 1);
  for (int k = kAsymptoticTerms; k > 0; --k) series = 1 - series * (hankel_ratio(Order, k) / a);
  const Value result = where(a < kFar, near, series / sqrt(2 * pi * a));
  return Order == 0 ? result : copy_sign(result, x);
}

template <int Order>
Value bessel_i(Value x) {
  return scaled_bessel_i<Order>(x) * exp(abs(x));
}

// The real part of exp(i (x - lag)) times the series of scaled_bessel_i at an imaginary argument.
Value hankel_wave(double order, Value x, double lag) {
  Value real = number_like(x, 1);
  Value imaginary = number_like(x, 0);
  for (int k = kAsymptoticTerms; k > 0; --k) {
    const Value ratio = hankel_ratio(order, k) / x;
    const Value next_real = 1 - imaginary * ratio;
    imaginary = real * ratio;
    real = next_real;
  }
  return real * cos(x - lag) - imaginary * sin(x - lag);
}

template <int Order>
Value bessel_j(Value x) {
  const Value a = abs(x);
  const Value near = poisson_integral<Order>(a, [&](Value c) { return cos(a * c); });
  const Value result =
      where(a < kFar, near, sqrt(2 / (pi * a)) * hankel_wave(Order, a, (Order + 0.5) * (pi / 2)));
  return Order == 0 ? result : where(x < 0, -result, result);
}

// Where a wave's argument is this, its power series and its asymptotic one both have ten digits.
constexpr double kSeriesMeet = 13;
constexpr int kPowerTerms = 32;

// 1 + x ratio(1) (1 + x ratio(2) (...)), with term k weighted by weight(k).
template <typename Ratio, typename Weight>
Value power_series(Value x, Ratio ratio, Weight weight) {
  Value total = number_like(x, 0);
  for (int k = kPowerTerms; k >= 0; --k) total = total * x * ratio(k + 1.0) + weight(k);
  return total;
}

double harmonic_number(int n) { return n == 0 ? 0 : harmonic_number(n - 1) + 1.0 / n; }

template <int Order>
Value bessel_y(Value x) {
  const auto series = [&](auto weight) {
    return power_series(square(x), [](double k) { return -0.25 / (k * (k + Order)); }, weight);
  };
  Value near =
      2 * (log(x) + (std::numbers::egamma - std::numbers::ln2)) * series([](int) { return 1; }) -
      series([](int k) { return harmonic_number(k) + harmonic_number(k + Order); });
  if (Order == 1) near = where(equal(x, 0), -kInfinity, 0.5 * x * near - 2 / x);
  return detach(where(x < kSeriesMeet, near / pi,
                      sqrt(2 / (pi * x)) * hankel_wave(Order, x, (Order + 1.5) * (pi / 2))));
}

// Far to the left it is a Bessel wave of order 1/3. To the right, where the power series cancels,
// it is exp(-phase) / pi times the integral of exp(-sqrt(x) t^2) cos(t^3 / 3) over t > 0.
Value airy_ai(Value x) {
  constexpr double kRight = 3;
  constexpr double kStep = 0.19;  // With kMidpoints of them, the Gaussian has fallen to 1e-16.
  const Value root = sqrt(abs(x));
  const Value phase = abs(x) * root * (2.0 / 3);
  const auto series = [&](double shift) {
    const auto ratio = [=](double k) { return 1 / (3 * k * (3 * k + shift)); };
    return power_series(x * x * x, ratio, [](int) { return 1; });
  };
  const Value middle = series(-1) / (std::cbrt(9.0) * std::tgamma(2.0 / 3)) -
                       x * series(1) / (std::cbrt(3.0) * std::tgamma(1.0 / 3));
  const Value scale = 1 / sqrt(root);
  const Value integral = sum_of(x, kMidpoints, [&](Value k) {
    const Value unscaled = (k + 0.5) * kStep;
    const Value t = unscaled * scale;
    return exp(-square(unscaled)) * cos(t * t * t * (1.0 / 3));
  });
  const Value far = where(x < 0, inv_sqrtpi * hankel_wave(1.0 / 3, phase, pi / 4),
                          exp(-phase) * integral * (kStep / pi));
  const Value result = where((x < kRight) & (phase < kSeriesMeet), middle, far * scale);
  return detach(where(is_infinite(x), kNan, result));
}

// exp(x) K(x), the integral of exp(x - x cosh t) cosh(Order t) over t > 0. The range ends where
// the first factor has fallen to exp(-kDecay).
template <int Order>
Value scaled_bessel_k(Value x) {
  constexpr double kDecay = 45;
  constexpr int kPoints = 256;
  const Value reach = kDecay / x;
  const Value step = log1p(reach + sqrt(reach) * sqrt(reach + 2)) / kPoints;
  const Value total = sum_of(x, kPoints, [&](Value k) {
    const Value grown = expm1((k + 0.5) * step);
    const Value rise = 0.5 * grown * (grown / (grown + 1));  // cosh t - 1
    return Order == 0 ? exp(-x * rise) : exp(-x * rise) * (rise + 1);
  });
  return where(equal(x, 0), kInfinity, where(equal(x, kInfinity), 0, total * step));
}

template <int Order>
Value bessel_k(Value x) {
  return scaled_bessel_k<Order>(x) * exp(-x);
}

Value entropy(Value x) { return where(x < 0, -kInfinity, where(equal(x, 0), 0, -x * log(x))); }

Value entropy_slope(Value x, Value /*y*/) { return -1 - log(x); }
Value inverse_erf_slope(Value /*x*/, Value y) { return exp(square(y)) / (2 * inv_sqrtpi); }
Value normal_quantile_slope(Value /*p*/, Value y) {
  return exp(0.5 * square(y)) * std::sqrt(2 * pi);
}
Value scaled_erfc_slope(Value x, Value y) { return 2 * (x * y - inv_sqrtpi); }
Value log_normal_cdf_slope(Value x, Value y) {
  return exp(-y - 0.5 * square(x)) / std::sqrt(2 * pi);
}

// The slope of a Bessel function follows from it and its sibling of the other order. That of order
// 1 is Sibling - y / x, and that of order 0 is Sibling, each but for a sign.
template <Value (*Sibling)(Value), int Order, int Sign>
Value bessel_slope(Value x, Value y) {
  if (Order == 0) return Sign * Sibling(x);
  return Sign * Sibling(x) - where(equal(x, 0), 0.5, y / gated(x, not_equal(x, 0)));
}

template <int Order>
Value scaled_bessel_i_slope(Value x, Value y) {
  const Value sign = to(x > 0, x.dtype()) - to(x < 0, x.dtype());
  return bessel_slope<scaled_bessel_i<1 - Order>, Order, 1>(x, y) - sign * y;
}

template <int Order>
Value scaled_bessel_k_slope(Value x, Value y) {
  return bessel_slope<scaled_bessel_k<1 - Order>, Order, -1>(x, y) + y;
}

template <int Order>
constexpr auto kBesselI =
    precisely<sloped<bessel_i<Order>, bessel_slope<bessel_i<1 - Order>, Order, 1>>>;

template <int Order>
void add_bessel_functions(Table& table) {
  const auto function = [&](std::string_view stem, std::string_view parameter, Lowering lowering) {
    table.elementwise(text("special_{}{}", stem, Order), parameter, ToFloat, lowering);
  };
  function("modified_bessel_i", "self", kBesselI<Order>);
  function(
      "bessel_j", "self",
      precisely<sloped<bessel_j<Order>, bessel_slope<bessel_j<1 - Order>, Order, 2 * Order - 1>>>);
  function("bessel_y", "self", precisely<bessel_y<Order>>);
  function("modified_bessel_k", "self",
           precisely<sloped<bessel_k<Order>, bessel_slope<bessel_k<1 - Order>, Order, -1>>>);
  function("scaled_modified_bessel_k", "x",
           precisely<sloped<scaled_bessel_k<Order>, scaled_bessel_k_slope<Order>>>);
  table.elementwise(Order == 0 ? "i0" : "special_i1", "self", ToFloat, kBesselI<Order>);
  table.elementwise(text("special_i{}e", Order), "self", ToFloat,
                    precisely<sloped<scaled_bessel_i<Order>, scaled_bessel_i_slope<Order>>>);
}

}  // namespace

Value bessel_i0(Value x) { return kBesselI<0>(x); }

void add_special(Table& table) {
  const auto function = [&](std::string_view names, Lowering lowering) {
    table.elementwise(names, "self", ToFloat, lowering);
  };
  function("lgamma", precisely<log_gamma>);
  function("digamma", precisely<digamma>);
  function("erfinv", precisely<sloped<inverse_erf, inverse_erf_slope>>);
  function("special_ndtri", precisely<sloped<normal_quantile, normal_quantile_slope>>);
  function("special_erfcx", precisely<sloped<scaled_erfc, scaled_erfc_slope>>);
  function("special_log_ndtr", precisely<sloped<log_normal_cdf, log_normal_cdf_slope>>);
  function("special_entr", sloped<entropy, entropy_slope>);
  add_bessel_functions<0>(table);
  add_bessel_functions<1>(table);
  table.elementwise("special_spherical_bessel_j0", "x", ToFloat, [](Value x) {
    x = gated(x, not_equal(x, 0));
    return where(equal(x, 0), 1, where(is_infinite(x), 0, sin(x) / x));
  });
  table.elementwise("special_airy_ai", "x", ToFloat, precisely<airy_ai>);
  table.elementwise("igamma special_gammainc", "self, other", Promote, incomplete_gamma<false>);
  table.elementwise("igammac special_gammaincc", "self, other", Promote, incomplete_gamma<true>);
  table.elementwise("mvlgamma", "self, p", ToFloat, multivariate_log_gamma);
  table.elementwise("polygamma", "n, self", ToFloat, polygamma);
  table.elementwise("polygamma_", "self, n", ToFloat,
                    [](Value x, std::int64_t order) { return polygamma(order, x); });
  table.elementwise("special_zeta special_zeta.self_scalar special_zeta.other_scalar",
                    "self, other", ToFloat,
                    [](Value s, Value q) { return to(zeta(precise(s), precise(q)), s.dtype()); });
}

}  // namespace firesteel::aten
