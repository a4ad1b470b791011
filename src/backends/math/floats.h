// Private to the vector maths: the layout of floats, and the helpers that its functions share.
// Nothing in the vector maths relies on multiply_add being fused.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>

#include "backends/vector_ir/builder.h"

namespace firesteel::math::elementary {

using vector_ir::Register;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

struct Format {
  DType integer;  // As wide as the float.
  int fraction_bits;
  int bias;

  // Adding this to a smaller number rounds it to an integer, which lands in the low bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
};

inline bool is_single(Register x) { return x.dtype() == DType::Float32; }

inline Format format_of(Register x) {
  return is_single(x) ? Format{DType::Int32, 23, 127} : Format{DType::Int64, 52, 1023};
}

inline Register constant_like(Register x, Number number) {
  return x.builder->constant(x.type(), number);
}

inline Register bits_of(Register x) { return bitcast(x, format_of(x).integer); }

inline Register is_nan(Register x) { return not_equal(x, x); }

// `x`, negated where the sign bit of `sign` is set.
inline Register flip_sign(Register x, Register sign) {
  return bitcast(bits_of(x) ^ (bits_of(sign) & lowest(format_of(x).integer)), x.dtype());
}

// A NaN stays.
inline Register clamp(Register x, double low, double high) {
  return vector_ir::min(high, vector_ir::max(low, x));
}

// The leading half of the digits: the product of two such numbers is exact.
inline Register leading_half(Register x) {
  return bitcast(bits_of(x) & (is_single(x) ? -(1 << 12) : -(1 << 27)), x.dtype());
}

using Coefficients = std::span<const double>;

inline Register polynomial(Register x, Coefficients coefficients) {
  Register total = constant_like(x, coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) {
    total = multiply_add(total, x, coefficients[i]);
  }
  return total;
}

inline Register polynomial(Register x, Coefficients single, Coefficients twice) {
  return polynomial(x, is_single(x) ? single : twice);
}

// These take float32 or float64. The operands of fmod must have equally many lanes.

// math_exponential.cpp
Register exp(Register x);
Register expm1(Register x);
Register tanh(Register x);
Register erf(Register x);
Register erfc(Register x);
Register log(Register x);
Register log1p(Register x);
Register pow(Register x, Register y);

// math_periodic.cpp
Register sin(Register x);
Register cos(Register x);
Register atan(Register x);
Register fmod(Register x, Register y);

}  // namespace firesteel::math::elementary
