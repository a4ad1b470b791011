// Elementary functions of complex numbers, with C's branch cuts. Each gives its value by a formula
// that keeps its digits, and its gradient by its derivative.
#include <cmath>
#include <numbers>

#include "frontends/aten/operators/elementary.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

using std::numbers::ln2;

struct Parts {
  explicit Parts(Value z) : real(real_part(z)), imaginary(imaginary_part(z)) {}

  Value real;
  Value imaginary;
};

Value times_i(Value z) {
  const auto [x, y] = Parts(z);
  return make_complex(-y, x);
}

Value over_i(Value z) {
  const auto [x, y] = Parts(z);
  return make_complex(y, -x);
}

// A zero stays one beside an infinite factor.
Value scaled(Value factor, Value x) {
  return where(equal(x, 0) & is_infinite(factor), x, factor * x);
}

Value exponential(Value z) {
  const auto [x, y] = Parts(z);
  const Value radius = exp(x);
  return make_complex(radius * cos(y), scaled(radius, sin(y)));
}

Value exponential_minus_one(Value z) {
  const auto [x, y] = Parts(z);
  return make_complex(expm1(x) * cos(y) - 2 * square(sin(y * 0.5)), scaled(exp(x), sin(y)));
}

Value logarithm(Value z) {
  const auto [x, y] = Parts(z);
  const Value large = maximum(abs(x), abs(y));
  const Value small = minimum(abs(x), abs(y));
  const Value near_one = 0.5 * log1p((large - 1) * (large + 1) + square(small));
  const Value real = where((large > 0.5) & (large < 2), near_one, log(magnitude(z)));
  return with_slope(make_complex(real, atan2(y, x)), z, 1 / z);
}

Value logarithm_of_one_plus(Value z) {
  const auto [x, y] = Parts(z);
  const Value real =
      where(magnitude(z) < 0.5, 0.5 * log1p(x * (x + 2) + square(y)), log(magnitude(z + 1)));
  return with_slope(make_complex(real, atan2(y, x + 1)), z, 1 / (z + 1));
}

Value root_without_slope(Value z) {
  const auto [x, y] = Parts(z);
  const Value large = sqrt(abs(x) * 0.5 + magnitude(z) * 0.5);
  const Value small =
      where(is_infinite(y), kInfinity, where(equal(large, 0), 0, abs(y) / (2 * large)));
  return make_complex(where(x < 0, small, large), copy_sign(where(x < 0, large, small), y));
}

Value root(Value z) {
  const Value slope = 0.5 * exponential(-0.5 * logarithm(z));
  return with_slope(root_without_slope(z), z, slope);
}

Value hyperbolic_sine(Value z) {
  const auto [x, y] = Parts(z);
  return make_complex(sinh(x) * cos(y), scaled(cosh(x), sin(y)));
}

Value hyperbolic_cosine(Value z) {
  const auto [x, y] = Parts(z);
  return make_complex(cosh(x) * cos(y), scaled(sinh(x), sin(y)));
}

// Kahan's formula. Beyond the bound it is 1 in every dtype, and the squares would overflow.
Value hyperbolic_tangent(Value z) {
  constexpr double kBound = 22;
  const auto [x, y] = Parts(z);
  const Value s = sinh(clamp(x, -kBound, kBound));
  const Value divisor = square(s) + square(cos(y));
  const Value imaginary = sin(y) * cos(y) / divisor;
  const Value fade = exp(2 * minimum(kBound - abs(x), 0));
  return make_complex(s * sqrt(1 + square(s)) / divisor, imaginary * fade);
}

// 1 - z and 1 + z, with the sign of a zero that says which side of a cut z is on.
std::pair<Value, Value> around_one(Value z) {
  const auto [x, y] = Parts(z);
  return {make_complex(1 - x, -y), make_complex(1 + x, y)};
}

// These three are Kahan's too.
Value arcsine(Value z) {
  const auto [below, above] = around_one(z);
  const Value a = root(below);
  const Value b = root(above);
  const Value real = atan2(real_part(z), real_part(a * b));
  return with_slope(make_complex(real, asinh(imaginary_part(conjugate(a) * b))), z, 1 / (a * b));
}

Value arccosine(Value z) {
  const auto [below, above] = around_one(z);
  const Value a = root(below);
  const Value b = root(above);
  const Value real = 2 * atan2(real_part(a), real_part(b));
  return with_slope(make_complex(real, asinh(imaginary_part(conjugate(b) * a))), z, -1 / (a * b));
}

Value area_cosine(Value z) {
  const auto [x, y] = Parts(z);
  const Value a = root(make_complex(x - 1, y));
  const Value b = root(make_complex(x + 1, y));
  const Value real = asinh(real_part(conjugate(a) * b));
  return with_slope(make_complex(real, 2 * atan2(imaginary_part(a), real_part(b))), z, 1 / (a * b));
}

Value area_tangent(Value z) { return 0.5 * (logarithm_of_one_plus(z) - logarithm_of_one_plus(-z)); }

Value power(Value base, Value exponent) {
  const Value is_zero = equal(base, 0);
  const Value general = exponential(exponent * logarithm(where(is_zero, 1, base)));
  const Value at_zero = pow(0, detach(real_part(exponent)));
  return where(is_zero, to(at_zero, base.dtype()), general);
}

Value power_by_number(Value base, Value exponent) {
  const double n =
      known(imaginary_part(exponent)) == 0 ? known(real_part(exponent)).value_or(kNan) : kNan;
  if (std::abs(n) == 0.5) return n > 0 ? root(base) : 1 / root(base);
  if (n != std::trunc(n) || std::abs(n) > 4) return power(base, exponent);
  const Value raised = whole_power(base, static_cast<std::int64_t>(std::abs(n)));
  return n < 0 ? 1 / raised : raised;
}

// From the side on which the exponential is small.
Value logistic(Value z) {
  const Value is_left = real_part(z) < 0;
  const Value small = exponential(where(is_left, z, -z));
  return where(is_left, small, 1) / (1 + small);
}

}  // namespace

void add_complex_functions(Table& table) {
  const auto function = [&](std::string_view names, Lowering lowering) {
    table.elementwise(names, "self", Keep, lowering);
  };
  function("exp", exponential);
  function("exp2 special_exp2", [](Value z) { return exponential(z * ln2); });
  function("expm1 special_expm1", exponential_minus_one);
  function("log", logarithm);
  function("log2", [](Value z) { return logarithm(z) * std::numbers::log2e; });
  function("log10", [](Value z) { return logarithm(z) * std::numbers::log10e; });
  function("log1p special_log1p", logarithm_of_one_plus);
  function("sqrt", root);
  function("rsqrt", [](Value z) { return 1 / root(z); });
  function("sigmoid special_expit", logistic);
  function("sinh", hyperbolic_sine);
  function("cosh", hyperbolic_cosine);
  function("tanh", hyperbolic_tangent);
  function("sin", [](Value z) { return over_i(hyperbolic_sine(times_i(z))); });
  function("cos", [](Value z) { return hyperbolic_cosine(times_i(z)); });
  function("tan", [](Value z) { return over_i(hyperbolic_tangent(times_i(z))); });
  function("asin arcsin", arcsine);
  function("acos arccos", arccosine);
  function("atan arctan", [](Value z) { return over_i(area_tangent(times_i(z))); });
  function("asinh arcsinh", [](Value z) { return times_i(arcsine(over_i(z))); });
  function("acosh arccosh", area_cosine);
  function("atanh arctanh", area_tangent);
  table.elementwise("pow.Tensor_Tensor pow.Scalar", "self, exponent", Promote, power);
  table.elementwise("pow.Tensor_Scalar", "self, exponent", Promote, power_by_number);
}

}  // namespace firesteel::aten
