#include <numbers>

#include "frontends/aten/families.h"
#include "frontends/aten/operators/elementary.h"

namespace firesteel::aten {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

template <Primitive Function>
Value unary(Value x) {
  return elementwise(Function, {x});
}

// Exact at powers of two, whose logarithms programs round to get sizes and levels.
Value log2(Value x) {
  const Value estimate = log(x) * std::numbers::log2e;
  const Value fraction = bits_of(x) << (x.dtype() == DType::Float32 ? 9 : 12);
  return with_gradient_of(where(equal(fraction, 0), round(estimate), estimate), estimate);
}

// Likewise at powers of ten.
Value log10(Value x) {
  const Value estimate = log(x) * std::numbers::log10e;
  return with_gradient_of(where(equal(pow(10, round(estimate)), x), round(estimate), estimate),
                          estimate);
}

// exp(x) / 2, which is finite a little longer than exp(x) is.
Value half_exp(Value x) {
  const Value root = exp(x * 0.5);
  return root * 0.5 * root;
}

// Beyond this, x^2 + 1 is x^2 in every dtype.
constexpr double kHuge = 0x1p28;

Value acosh(Value x) {
  const Value above = x - 1;
  const Value root = sqrt(above) * sqrt(x + 1);
  return with_slope(where(x < kHuge, log1p(above + root), log(x) + ln2), x, 1 / root);
}

Value atanh(Value x) {
  return with_slope(copy_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x), x, 1 / (1 - square(x)));
}

Value asin(Value x) {
  const Value root = sqrt((1 - x) * (1 + x));
  return with_slope(atan(x / root), x, 1 / root);
}

Value acos(Value x) { return with_gradient_of(2 * atan(sqrt((1 - x) / (1 + x))), -asin(x)); }

// Equal infinities have no difference of their own.
Value gap_between(Value a, Value b) { return where(equal(a, b), 0, abs(a - b)); }

Value logit(Value x, std::optional<Scalar> epsilon) {
  if (epsilon) {
    const Value high = 1 - *epsilon;
    x = where(*epsilon < 0, x, where(x < *epsilon, *epsilon, where(x > high, high, x)));
  }
  return log(x / (1 - x));
}

Value ldexp(Context& context, Term x, Raw exponent) {
  const DType dtype = result_type(std::vector<Term>{x, {exponent}}, context.default_dtype);
  const Value scaled = to(x.value, DType::Float64) * pow(2, to(exponent, DType::Float64));
  return to(scaled, is_float(dtype) ? dtype : context.default_dtype);
}

// x = mantissa * 2^exponent, with the mantissa's magnitude in [0.5, 1).
Values frexp(Value x) {
  const bool single = x.dtype() == DType::Float32;
  const int fraction_bits = single ? 23 : 52;
  const std::int64_t all_ones = single ? 255 : 2047;
  const std::int64_t field_of_half = all_ones / 2 - 1;
  const Value tiny = abs(x) < 0x1p-100;  // Scaled up, as subnormals have no leading one.
  const Value bits = bits_of(where(tiny, x * 0x1p64, x));
  const Value field = (bits >> fraction_bits) & all_ones;
  const Value mantissa = (bits & ~(all_ones << fraction_bits)) | (field_of_half << fraction_bits);
  const Value special = equal(x, 0) | equal(field, all_ones);
  const Value exponent = where(special, 0, where(tiny, field - 64, field) - field_of_half);
  return {with_slope(where(special, x, bitcast(mantissa, x.dtype())), x,
                     pow(2, -to(exponent, x.dtype()))),
          to(exponent, DType::Int32)};
}

// x log(base), and 0 where x is. `base` is y or 1 + y.
Value times_logarithm(Value x, Value y, Value base, Value logarithm) {
  return with_slopes(where(equal(x, 0) & ~is_nan(y), 0, x * logarithm),
                     {{x, where(equal(x, 0) & (base <= 0), 0, logarithm)}, {y, x / base}});
}

}  // namespace

Value atan2(Value y, Value x) {
  const Value both_infinite = is_infinite(x) & is_infinite(y);
  const Value slope = where(both_infinite, 1, where(equal(x, 0) & equal(y, 0), 0, abs(y / x)));
  const Value angle = atan(slope);
  const Value squares = square(x) + square(y);
  const Value inverse = where(equal(squares, 0), 0, 1 / gated(squares, not_equal(squares, 0)));
  return with_slopes(copy_sign(where(sign_bit(x), pi - angle, angle), y),
                     {{y, x * inverse}, {x, -y * inverse}});
}

Value sinh(Value x) {
  const Value grown = expm1(abs(x));
  const Value size = where(abs(x) < 40, (grown + grown / (grown + 1)) * 0.5, half_exp(abs(x)));
  return with_gradient_of(copy_sign(size, x), half_exp(x) - half_exp(-x));
}

Value cosh(Value x) {
  const Value half = half_exp(abs(x));
  return with_slope(half + 0.25 / half, x, sinh(x));
}

Value asinh(Value x) {
  const Value a = abs(x);
  const Value moderate = log1p(a + square(a) / (1 + sqrt(square(a) + 1)));
  return with_slope(copy_sign(where(a < kHuge, moderate, log(a) + ln2), x), x,
                    1 / sqrt(square(x) + 1));
}

Value hypot(Value a, Value b) {
  const Value large = maximum(abs(a), abs(b));
  const Value ratio = where(equal(large, 0), 0, minimum(abs(a), abs(b)) / large);
  const Value y =
      where(is_infinite(a) | is_infinite(b), kInfinity, large * sqrt(1 + square(ratio)));
  return with_slopes(y, {{a, a / y}, {b, b / y}});
}

Value x_log_y(Value x, Value y) { return times_logarithm(x, y, y, log(y)); }

Value log_add_exp(Value a, Value b) {
  return with_slopes(maximum(a, b) + log1p(exp(-gap_between(a, b))),
                     {{a, sigmoid(a - b)}, {b, sigmoid(b - a)}});
}

void add_transcendental(Table& table) {
  using enum Primitive;
  const auto function = [&](std::string_view name, Lowering lowering) {
    table.elementwise(name, "self", ToFloat, lowering);
  };
  function("sqrt", unary<Sqrt>);
  function("rsqrt", [](Value x) { return 1 / sqrt(x); });
  function("exp", unary<Exp>);
  function("exp2", [](Value x) { return pow(2, x); });
  function("expm1", unary<Expm1>);
  function("log", unary<Log>);
  function("log2", log2);
  function("log10", log10);
  function("log1p", unary<Log1p>);
  function("sin", unary<Sin>);
  function("cos", unary<Cos>);
  function("tan", [](Value x) { return sin(x) / cos(x); });
  function("asin", asin);
  function("acos", acos);
  function("atan", unary<Atan>);
  function("sinh", sinh);
  function("cosh", cosh);
  function("tanh", unary<Tanh>);
  function("asinh", asinh);
  function("acosh", acosh);
  function("atanh", atanh);
  function("erf", unary<Erf>);
  function("erfc", unary<Erfc>);
  function("sinc", [](Value x) {
    const Value angle = gated(x, not_equal(x, 0)) * pi;
    return where(equal(x, 0), 1, sin(angle) / angle);
  });
  function("deg2rad", [](Value x) { return x * (pi / 180); });
  function("rad2deg", [](Value x) { return x * (180 / pi); });
  function("angle", [](Value x) { return where(is_nan(x), x, to(x < 0, x.dtype()) * pi); });

  table.elementwise("atan2", "self, other", ToFloat, atan2);
  table.elementwise("hypot", "self, other", Promote, hypot);
  table.elementwise("logaddexp", "self, other", Promote, log_add_exp);
  table.elementwise("logaddexp2", "self, other", Promote, [](Value a, Value b) {
    return maximum(a, b) + log1p(exp(gap_between(a, b) * -ln2)) / ln2;
  });
  table.elementwise("logit", "self, eps=None", ToFloat, logit);
  table.elementwise("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", "self, other", ToFloat,
                    x_log_y);
  table.elementwise("special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
                    "self, other", ToFloat,
                    [](Value x, Value y) { return times_logarithm(x, y, y + 1, log1p(y)); });
  table.elementwise("ldexp.Tensor", "self, other", Keep, ldexp);
  table.derive("ldexp_", Form::InPlace, "ldexp.Tensor");
  table.add("frexp.Tensor", "self", Promote, frexp);
}

}  // namespace firesteel::aten
