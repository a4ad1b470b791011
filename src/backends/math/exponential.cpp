// exp and log, and the functions that are built on them.
#include <numbers>

#include "backends/math/coefficients.h"
#include "backends/math/floats.h"
#include "backends/math/math.h"

namespace firesteel::math::elementary {
namespace {

using namespace coefficients;
using std::numbers::ln2;

Coefficients parts_of_ln2(Register x) { return is_single(x) ? kLogOfTwo32 : kLogOfTwo64; }

// x = count * ln 2 + rest, with |rest| about ln 2 / 2 at most.
struct Reduced {
  Register biased;  // A float whose low bits hold count + bias.
  Register count;
  Register rest;
};

// Reduces x + low, where `low` is optional and at most about 1.
Reduced reduce(Register x, int bias, Register low = {}) {
  const double rounder = format_of(x).rounder() + bias;
  const Coefficients parts = parts_of_ln2(x);
  const Register biased = multiply_add(low ? x + low : x, std::numbers::log2e, rounder);
  const Register count = biased - rounder;
  const Register head = multiply_add(count, -parts[0], x);
  if (low) return {biased, count, head + multiply_add(count, -parts[1], low)};
  return {biased, count, multiply_add(count, -parts[1], head)};
}

// The float whose exponent field is the low bits of `biased`.
Register power_of_two(Register biased, Register like) {
  return bitcast(biased << format_of(like).fraction_bits, like.dtype());
}

Register expm1_near_zero(Register x) {
  return multiply_add(x * x, polynomial(x, kExp32, kExp64), x);
}

Register exp_near_zero(Register x) {
  if (is_single(x)) return multiply_add(x, polynomial(x, kQuickExp32), 1.0);
  return expm1_near_zero(x) + 1.0;
}

// To where exp has overflowed, and to where both factors of `scale` are zero. A product with zero
// is quick, where one that underflows is very slow on some machines.
Register clamp_exponent(Register x) {
  const int bias = format_of(x).bias;
  return clamp(x, -2 * bias * ln2, (bias + 2) * ln2);
}

// x * 2^count, for a count that is biased twice. Two factors reach subnormals and infinity.
Register scale(Register x, Register biased) {
  const Register whole = bits_of(biased);
  const Register half = whole >> 1;
  return x * power_of_two(half, x) * power_of_two(whole - half, x);
}

// x * P(x^2) / Q(x^2) up to `end`, where it reaches 1. Further out it is a line, cut off at 1.
Register saturating(Register x, Coefficients above, Coefficients below, double end) {
  const Register square = vector_ir::min(x * x, end * end);
  return clamp(x * (polynomial(square, above) / polynomial(square, below)), -1, 1);
}

Register erfc_of_nonnegative(Register x) {
  x = vector_ir::min(is_single(x) ? 11.0 : 28.0, x);
  const Register fitted = polynomial((x - kErfcPivot) / (x + kErfcPivot), kErfc32, kErfc64);
  // exp would magnify the rounding of x^2, so the square is kept in two parts.
  const Register head = leading_half(x);
  const Reduced power = reduce(-head * head, 2 * format_of(x).bias, (head - x) * (head + x));
  const Register factor = fitted / multiply_add(x, 2.0, 1.0);
  return scale(multiply_add(factor, expm1_near_zero(power.rest), factor), power.biased);
}

// x = 2^exponent * (1 + fraction), with 1 + fraction between 1 / sqrt(2) and sqrt(2).
struct Split {
  Register exponent;
  Register fraction;
};

// For a positive and finite x.
Split split(Register x) {
  const Format format = format_of(x);
  const int boost = format.fraction_bits + 1;
  const Register subnormal = x < std::ldexp(1.0, 1 - format.bias);
  const Register bits = bits_of(select(subnormal, x * std::ldexp(1.0, boost), x));
  const Register pivot = bits_of(constant_like(x, std::numbers::sqrt2 / 2));
  const Register field = (bits - pivot) & -(std::int64_t{1} << format.fraction_bits);
  // Few machines convert vectors of int64.
  const Register exponent =
      convert(convert(field >> format.fraction_bits, DType::Int32), x.dtype());
  return {select(subnormal, exponent - boost, exponent), bitcast(bits - field, x.dtype()) - 1.0};
}

// `ordinary` where x is positive and finite, else what log(x) is.
Register with_limits_of_log(Register x, Register ordinary) {
  const Register edge = select(equal(x, 0.0), constant_like(x, -kInfinity), kNotANumber);
  return select(x > 0.0, select(x < kInfinity, ordinary, x), edge);
}

// log(x) + small. With s = f / (2 + f), log(1 + f) = 2 s + s^3 P(s^2), and 2 s = f - s f.
Register log_plus(Register x, Register small) {
  const auto [exponent, f] = split(x);
  const Coefficients parts = parts_of_ln2(x);
  const Register s = f / (f + 2.0);
  const Register square = s * s;
  const Register low = small ? multiply_add(exponent, parts[1], small) : exponent * parts[1];
  const Register slope = multiply_add(square, polynomial(square, kLog32, kLog64), -f);
  return with_limits_of_log(x, multiply_add(exponent, parts[0], f + multiply_add(s, slope, low)));
}

// A float64 with twice the digits.
struct Long {
  Register high;
  Register low;
};

// `a` must be zero or the larger in magnitude.
Long exact_sum(Register a, Register b) {
  const Register high = a + b;
  return {high, (a - high) + b};
}

Long exact_product(Register a, Register b) {
  const Register a_head = leading_half(a);
  const Register b_head = leading_half(b);
  const Register high = a * b;
  Register low = multiply_add(a_head, b_head, -high);
  low = multiply_add(a_head, b - b_head, low);
  return {high, multiply_add(a - a_head, b, low)};
}

Long product(const Long& a, const Long& b) {
  const auto [high, low] = exact_product(a.high, b.high);
  return {high, multiply_add(a.high, b.low, multiply_add(a.low, b.high, low))};
}

// log(x) to about 64 digits, for a positive and finite x.
Long long_log(Register x) {
  const auto [exponent, f] = split(x);
  const Long divisor = exact_sum(constant_like(x, 2.0), f);
  const Register quotient = f / divisor.high;
  const Long back = exact_product(quotient, divisor.high);
  const Register missing = ((f - back.high) - back.low) - (quotient * divisor.low);
  const Long s = {quotient, missing / divisor.high};

  const Long square = product(s, s);
  const Long series =
      exact_sum(constant_like(x, 2.0 / 3), square.high * polynomial(square.high, kLongLog64));
  constexpr double kRestOfTwoThirds = 0x1p-53 / 3;
  const Long tail = product(product(square, s), {series.high, series.low + kRestOfTwoThirds});

  const Long head = exact_sum(exponent * kLogOfTwo64[0], s.high * 2.0);
  const Long total = exact_sum(head.high, tail.high);
  const Register low = (head.low + total.low) + multiply_add(s.low, 2.0, tail.low);
  return exact_sum(total.high, multiply_add(exponent, kLogOfTwo64[1], low));
}

// Rounds only once at the end, so that powers that float64 can hold, such as 10^2, are exact.
Register long_exp(const Long& x) {
  const Register high = clamp_exponent(x.high);
  const Register low = select(equal(high, x.high), x.low, 0.0);
  const Reduced reduced = reduce(high, 2 * format_of(high).bias, low);
  const Register r = reduced.rest;
  const Register head = multiply_add(reduced.count, -kLogOfTwo64[0], high);
  const Register lost = (head - r) + multiply_add(reduced.count, -kLogOfTwo64[1], low);
  const Long linear = exact_sum(constant_like(r, 1.0), r);
  const Register rest = multiply_add(lost, linear.high, linear.low);
  return scale(linear.high + multiply_add(r * r, polynomial(r, kExp64), rest), reduced.biased);
}

Register pow_of_nonnegative(Register x, Register y) {
  if (is_single(x)) {
    const Register power = convert(y, DType::Float64) * log(convert(x, DType::Float64));
    return convert(exp(power), DType::Float32);
  }
  const Long logarithm = long_log(x);
  const auto [high, low] = exact_product(with_limits_of_log(x, logarithm.high), y);
  return long_exp({high, multiply_add(logarithm.low, y, low)});
}

}  // namespace

Register exp(Register x) {
  const Reduced reduced = reduce(clamp_exponent(x), 2 * format_of(x).bias);
  return scale(exp_near_zero(reduced.rest), reduced.biased);
}

// 2^n (1 + p) - 1 = 2^n p - (1 - 2^n). Where the 1 no longer counts, a second factor takes over.
Register expm1(Register x) {
  constexpr int kOneIsLost = 64;
  const Format format = format_of(x);
  const Reduced reduced = reduce(clamp(x, -kOneIsLost * ln2, (format.bias + 2) * ln2), format.bias);
  const double rounder = format.rounder() + format.bias;
  const Register capped = vector_ir::min(reduced.biased, rounder + kOneIsLost);
  const Register first = power_of_two(bits_of(capped), x);
  const Register second = power_of_two(bits_of((reduced.biased - capped) + rounder), x);
  const Register result = multiply_add(first, expm1_near_zero(reduced.rest), first - 1.0) * second;
  return select(equal(x, 0.0), x, result);
}

Register tanh(Register x) {
  if (is_single(x)) return saturating(x, kTanhAbove32, kTanhBelow32, 9);
  const Register grown = expm1(vector_ir::min(20.0, abs(x)) * 2.0);
  return flip_sign(grown / (grown + 2.0), x);
}

Register erf(Register x) {
  if (is_single(x)) return saturating(x, kErfAbove32, kErfBelow32, 3.875);
  const Register far = flip_sign(1.0 - erfc_of_nonnegative(abs(x)), x);
  return select(abs(x) < 1.0, x * polynomial(x * x, kErf64), far);
}

Register erfc(Register x) {
  const Register tail = erfc_of_nonnegative(abs(x));
  return select(x < 0.0, 2.0 - tail, select(equal(x, 0.0), constant_like(x, 1.0), tail));
}

Register log(Register x) { return log_plus(x, {}); }

// What rounding 1 + x lost is put back to first order.
Register log1p(Register x) {
  const Register sum = x + 1.0;
  return select(equal(sum, 1.0), x, log_plus(sum, (x - (sum - 1.0)) / sum));
}

Register pow(Register x, Register y) {
  const Register whole = equal(trunc(y), y);
  const Register odd = whole & not_equal(trunc(y * 0.5), y * 0.5);
  const Register is_one = equal(abs(x), 1.0) | equal(y, 0.0);
  const Register magnitude = select(is_one, 1.0, pow_of_nonnegative(abs(x), y));
  const Register undefined = (x < 0.0) & (x > -kInfinity) & ~whole;
  return select(undefined, kNotANumber, select(odd, flip_sign(magnitude, x), magnitude));
}

}  // namespace firesteel::math::elementary

namespace firesteel::math {

// At the lower bound the exponent field, and so the whole factor, is zero.
vector_ir::Register exp_of_nonpositive(vector_ir::Register x) {
  using namespace elementary;
  const int bias = format_of(x).bias;
  const Reduced reduced = reduce(vector_ir::max(-bias * ln2, x), bias);
  return exp_near_zero(reduced.rest) * power_of_two(bits_of(reduced.biased), x);
}

vector_ir::Register exp2_of_nonpositive(vector_ir::Register x) {
  using namespace elementary;
  const Format format = format_of(x);
  const double rounder = format.rounder() + format.bias;
  x = vector_ir::max(-1.0 * format.bias, x);
  const Register biased = x + rounder;
  const Register rest = x - (biased - rounder);
  auto stretched = kQuickExp32;
  double factor = 1;
  for (double& coefficient : stretched) coefficient *= factor *= ln2;
  return multiply_add(rest, polynomial(rest, stretched), 1.0) * power_of_two(bits_of(biased), x);
}

}  // namespace firesteel::math
