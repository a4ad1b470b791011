#include <cmath>

#include "frontends/aten/families.h"
#include "frontends/aten/operators/elementary.h"

namespace firesteel::aten {
namespace {

Value scaled(Value x, Value factor) { return known(factor) == 1 ? x : times(x, factor); }

// Eager raises for a zero divisor even where nothing reads the quotient.
Value nonzero_divisor(Value a, Value b) {
  if (is_float(b.dtype()) || known(b).value_or(0) != 0) return b;
  const bool is_filled = provably_less(0, product(a.shape()));
  require_when_run(truth(is_filled ? b : broadcast(b, broadcast_shape({a, b}))), ErrorKind::Runtime,
                   "ZeroDivisionError");
  return b;
}

// Whether C's division, which left `rest`, rounded up.
Value rounded_up(Value rest, Value b) { return not_equal(rest, 0) & ((rest < 0) ^ (b < 0)); }

// Takes the sign of the divisor.
Value remainder(Value a, Value b) {
  const Value rest = fmod(a, nonzero_divisor(a, b));
  return where(rounded_up(rest, b), rest + b, rest);
}

Value floor_divide(Value a, Value b) {
  const Value rest = fmod(a, nonzero_divisor(a, b));
  const Value excess = to(rounded_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - excess;
  // As in Python: floor(a / b) would be wrong where the quotient rounds up to a whole number.
  const Value quotient = (a - rest) / b - excess;
  const Value below = floor(quotient);
  const Value nearest = where(quotient - below > 0.5, below + 1, below);
  return where(equal(b, 0), a / b, where(equal(quotient, 0), copy_sign(quotient, a / b), nearest));
}

Value divide(Context& context, Term a, Term b, const std::optional<std::string>& mode) {
  context.dtype = result_type(std::vector{a, b}, context.default_dtype);
  if (!mode && !is_float(part_type(context.dtype))) context.dtype = context.default_dtype;
  context.operand_dtype = compute_type(context.dtype);
  const bool by_number = b.value.rank() == 0;
  Values operands = {widen(to(a.value, context.dtype)),
                     to(by_number ? b.value : to(b.value, context.dtype), context.operand_dtype)};
  expose_stretched_axes(operands);
  const Value x = operands[0];
  const Value y = operands[1];
  if (!mode) return x / y;
  require(!is_complex(x.dtype()), "complex numbers cannot be rounded");
  // The gradient is 0, even where the quotient is not finite.
  const auto flat = [&](Value z) {
    return is_float(z.dtype()) ? with_slopes(z, {{x, 0}, {y, 0}}) : z;
  };
  if (mode == "floor") return flat(floor_divide(x, y));
  require(mode == "trunc", "rounding_mode must be None, 'trunc' or 'floor'");
  if (!is_float(x.dtype())) return x / nonzero_divisor(x, y);
  return flat(trunc(by_number ? x / y : context.rounded(x / y)));
}

// By repeated squaring. A negative exponent leaves something only of 1 and -1.
Value integer_power(Value base, Value exponent) {
  Value result = filled(base, broadcast_shape({base, exponent}), 1);
  Value factor = base;
  for (int bit = 0; bit < 8 * byte_size(base.dtype()); ++bit) {
    result = where(truth((exponent >> bit) & 1), result * factor, result);
    factor = square(factor);
  }
  return where((exponent < 0) & not_equal(abs(base), 1), 0, result);
}

Value power(Value base, Value exponent) {
  return is_float(base.dtype()) ? pow(base, exponent) : integer_power(base, exponent);
}

Value power_by_number(Value x, Value exponent) {
  const double n = known(exponent).value_or(kNan);
  if (!is_float(x.dtype())) {
    require(!(n < 0), "integers to negative integer powers are not allowed");
    if (n < 0x1p53) return whole_power(x, static_cast<std::int64_t>(n));
    require_when_run(exponent >= 0, ErrorKind::Runtime,
                     "Integers to negative integer powers are not allowed.");
    return integer_power(x, exponent);
  }
  if (n == 0.5) return sqrt(x);
  if (n == -0.5) return 1 / sqrt(x);
  if (n == std::trunc(n) && n >= -2 && n <= 4) {
    const Value raised = whole_power(x, static_cast<std::int64_t>(std::abs(n)));
    return n < 0 ? 1 / raised : raised;
  }
  return pow(x, exponent);
}

Value sign(Value x) {
  return x.dtype() == DType::Bool ? x
                                  : with_slope(to(x > 0, x.dtype()) - to(x < 0, x.dtype()), x, 0);
}

template <Primitive Rounding>
Value round_floats(Value x) {
  return is_float(x.dtype()) ? elementwise(Rounding, {x}) : x;
}

Value round_to_decimals(Value x, std::int64_t decimals) {
  const double scale = std::pow(10.0, std::abs(decimals));
  return decimals < 0 ? round(x / scale) * scale : round(x * scale) / scale;
}

// From the nearer end, so that weights 0 and 1 give the ends exactly.
Value lerp(Value start, Value end, Value weight) {
  const Value near_start = magnitude(weight) < 0.5;
  return multiply_add(where(near_start, weight, weight - 1), end - start,
                      where(near_start, start, end));
}

Value clamp_between(Value x, OptionalValue low, OptionalValue high) {
  require(low || high, "at least one of min and max must be given");
  if (low) x = maximum(x, *low);
  return high ? minimum(x, *high) : x;
}

// Tensors share the gradient at a tie, unless the bounds are equal.
Value clamp_by_tensors(Value x, OptionalValue low, OptionalValue high) {
  const Value y = clamp_between(x, low, high);
  if (!low || !high) return y;
  return with_gradient_of(
      y, where(equal(*low, *high), where(x < *low, *low, where(x > *high, *high, x)), y));
}

// Skips a NaN.
template <Primitive Extreme>
Value extreme_of_numbers(Value a, Value b) {
  const Value y = where(is_nan(a) | (Extreme == Primitive::Maximum ? b > a : b < a), b, a);
  return with_gradient_of(y, where(equal(a, b), elementwise(Extreme, {a, b}), y));
}

// Promotes as an operand does, but a bound beyond a narrow integer's range must not wrap.
Value clamp_by_numbers(Context& context, Term x, std::optional<Term> low,
                       std::optional<Term> high) {
  std::vector<Term> terms = {x};
  if (low) terms.push_back(*low);
  if (high) terms.push_back(*high);
  const DType dtype = result_type(terms, context.default_dtype);
  const auto bound = [&](const std::optional<Term>& term) -> OptionalValue {
    if (!term) return std::nullopt;
    return widen(checked_cast(term->value, dtype));
  };
  const Value wide = widen(to(x.value, dtype));
  const OptionalValue lower = bound(low);
  const OptionalValue upper = bound(high);
  const Value y = clamp_between(wide, lower, upper);
  Value inside = lower ? wide > *lower : wide < *upper;
  if (lower && upper) inside = inside & (wide < *upper);
  return to(gated(y, inside, wide), dtype);
}

Value nan_to_num(Context& context, Value x, std::optional<Scalar> nan, std::optional<Scalar> high,
                 std::optional<Scalar> low) {
  if (!is_float(x.dtype())) return x;
  const double largest = largest_finite(context.dtype);
  x = where(equal(x, kInfinity), high ? Operand(*high) : largest,
            where(equal(x, -kInfinity), low ? Operand(*low) : -largest,
                  where(is_nan(x), nan ? Operand(*nan) : 0, x)));
  return x;
}

// Neighbouring floats of one sign have neighbouring bits.
Value next_after(Value from, Value towards) {
  const Value a = widen(from);
  const Value b = widen(towards);
  const Value bits = bits_of(from);
  const Value stepped = where((a < b) ^ (a < 0), bits + 1, bits - 1);
  const Value smallest = (bits_of(towards) & lowest(bits.dtype())) | 1;
  const Value next = bitcast(where(equal(a, 0), smallest, stepped), from.dtype());
  return gated(where(is_nan(a) | is_nan(b), kNan, where(equal(a, b), towards, next)),
               not_equal(a, b), from);
}

// Euclid's steps shrink the pair by the golden ratio at least, so 1.45 for each bit are enough.
Value greatest_common_divisor(Value a, Value b) {
  for (int step = 0; step < 12 * byte_size(a.dtype()); ++step) {
    const Value done = equal(b, 0);
    const Value rest = fmod(a, where(done, 1, b));
    a = where(done, a, b);
    b = rest;
  }
  return abs(a);
}

Value least_common_multiple(Value a, Value b) {
  const Value divisor = greatest_common_divisor(a, b);
  // As in C, narrow integers multiply as int32.
  const DType wide = promote_types(a.dtype(), DType::Int32);
  return to(abs(to(a / where(equal(divisor, 0), 1, divisor), wide) * to(b, wide)), a.dtype());
}

void add_sums_and_products(Table& table) {
  table.elementwise("add.Tensor add.Scalar", "self, other, alpha=1", Arithmetic,
                    [](Value a, Value b, Scalar alpha) { return plus(a, scaled(b, alpha)); });
  table.elementwise("sub.Tensor sub.Scalar", "self, other, alpha=1", Arithmetic,
                    [](Value a, Value b, Scalar alpha) { return a - scaled(b, alpha); });
  table.elementwise("rsub.Tensor rsub.Scalar", "self, other, alpha=1", Arithmetic,
                    [](Value a, Value b, Scalar alpha) { return b - scaled(a, alpha); });
  table.elementwise("mul.Tensor mul.Scalar", "self, other", Arithmetic, times);
  table.elementwise("neg", "self", Promote, [](Value x) { return -x; });
  table.elementwise(
      "addcmul", "self, tensor1, tensor2, value=1", Promote,
      [](Value x, Value a, Value b, Scalar value) { return x + scaled(a, value) * b; });
  table.elementwise(
      "addcdiv", "self, tensor1, tensor2, value=1", ToFloat,
      [](Value x, Value a, Value b, Scalar value) { return x + scaled(a, value) / b; });
  table.elementwise("prims.fma", "a, b, c", Arithmetic,
                    [](Value a, Value b, Value c) { return multiply_add(a, b, c); });
  table.elementwise("lerp.Scalar lerp.Tensor", "self, end, weight", Arithmetic, lerp);
  table.elementwise("pow.Tensor_Tensor pow.Scalar", "self, exponent", Promote, power);
  table.elementwise("pow.Tensor_Scalar", "self, exponent", Promote, power_by_number);
  table.derive("pow_.Tensor", Form::InPlace, "pow.Tensor_Tensor");
  table.derive("pow_.Scalar", Form::InPlace, "pow.Tensor_Scalar");
}

void add_divisions(Table& table) {
  table.elementwise("div.Tensor div.Scalar", "self, other", ToFloat,
                    [](Value a, Value b) { return a / b; });
  table.elementwise("div.Tensor_mode div.Scalar_mode", "self, other, rounding_mode", Keep, divide);
  table.derive("div.out_mode", Form::Out, "div.Tensor_mode");
  table.elementwise("reciprocal", "self", ToFloat, [](Value x) { return 1 / x; });
  table.elementwise("floor_divide floor_divide.Scalar", "self, other", Arithmetic, floor_divide);
  table.derive("floor_divide_.Tensor", Form::InPlace, "floor_divide");
  table.elementwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", "self, other",
                    Promote, remainder);
  table.elementwise("fmod.Tensor fmod.Scalar", "self, other", Promote,
                    [](Value a, Value b) { return fmod(a, nonzero_divisor(a, b)); });
  table.elementwise("gcd", "self, other", Promote, greatest_common_divisor);
  table.elementwise("lcm", "self, other", Promote, least_common_multiple);
}

void add_signs_and_rounding(Table& table) {
  table.elementwise("abs", "self", Promote, magnitude);
  table.elementwise("sign sgn", "self", Promote, sign);
  table.elementwise("copysign.Tensor copysign.Scalar", "self, other", ToFloat, copy_sign);
  table.elementwise("heaviside", "self, values", Promote, [](Value x, Value at_zero) {
    return where(equal(x, 0), at_zero, to(x > 0, x.dtype()));
  });
  table.elementwise("floor", "self", Promote, round_floats<Primitive::Floor>);
  table.elementwise("ceil", "self", Promote, round_floats<Primitive::Ceil>);
  table.elementwise("trunc", "self", Promote, round_floats<Primitive::Trunc>);
  table.elementwise("round", "self", Promote, round_floats<Primitive::Round>);
  table.elementwise("round.decimals", "self, decimals", Promote, round_to_decimals);
  table.elementwise("frac", "self", Promote, [](Value x) { return x - trunc(x); });
  table.elementwise("nextafter", "self, other", Join, next_after);
}

void add_bounds(Table& table) {
  constexpr auto kMaximum = [](Value a, Value b) { return maximum(a, b); };
  constexpr auto kMinimum = [](Value a, Value b) { return minimum(a, b); };
  table.elementwise("maximum", "self, other", Promote, kMaximum);
  table.elementwise("minimum", "self, other", Promote, kMinimum);
  table.elementwise("fmax", "self, other", Promote, extreme_of_numbers<Primitive::Maximum>);
  table.elementwise("fmin", "self, other", Promote, extreme_of_numbers<Primitive::Minimum>);
  table.elementwise("clamp", "self, min=None, max=None", Keep, clamp_by_numbers);
  table.elementwise("clamp_min", "self, min", Keep, [](Context& context, Term x, Term low) {
    return clamp_by_numbers(context, x, low, {});
  });
  table.elementwise("clamp_max", "self, max", Keep, [](Context& context, Term x, Term high) {
    return clamp_by_numbers(context, x, {}, high);
  });
  table.elementwise("clamp.Tensor", "self, min=None, max=None", Promote, clamp_by_tensors);
  table.elementwise("clamp_min.Tensor", "self, min", Promote, kMaximum);
  table.elementwise("clamp_max.Tensor", "self, max", Promote, kMinimum);
  table.derive("clamp.out", Form::Out, "clamp");
  table.derive("clamp_min.out", Form::Out, "clamp_min");
  table.derive("clamp_max.out", Form::Out, "clamp_max");
  table.elementwise("nan_to_num", "self, nan=None, posinf=None, neginf=None", Promote, nan_to_num);
}

}  // namespace

Value whole_power(Value x, std::int64_t exponent) {
  if (exponent == 0) return with_slope(filled(x, x.shape(), 1), x, 0);
  if (exponent == 1) return x;
  const Value half = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? times(half, half) : times(times(half, half), x);
}

void add_arithmetic(Table& table) {
  add_sums_and_products(table);
  add_divisions(table);
  add_signs_and_rounding(table);
  add_bounds(table);
}

}  // namespace firesteel::aten
