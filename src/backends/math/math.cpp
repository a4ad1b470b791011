#include "backends/math/math.h"

#include <algorithm>
#include <utility>

#include "backends/math/cast.h"
#include "backends/math/floats.h"
#include "support/text.h"

namespace firesteel::math {
namespace {

using vector_ir::Register;

bool is_never_nan(Register x) {
  if (!is_float(x.dtype())) return true;
  const std::optional<Number> known = x.known();
  return known && !std::isnan(as_double(*known));
}

// The machine's own instruction passes on a NaN in its second operand only.
Register extreme(Primitive primitive, Register a, Register b) {
  const bool largest = primitive == Primitive::Maximum;
  if (a.dtype() == DType::Bool) return largest ? a | b : a & b;
  if (is_never_nan(b)) std::swap(a, b);
  const Register chosen = largest ? vector_ir::max(a, b) : vector_ir::min(a, b);
  return is_never_nan(a) ? chosen : select(elementary::is_nan(a), a, chosen);
}

// No machine divides vectors of integers, but a float quotient truncates to the right one.
Register divide_in_floats(Register a, Register b) {
  const DType real = a.dtype() == DType::Int32 ? DType::Float64 : DType::Float32;
  const Register quotient = convert(convert(a, real) / convert(b, real), DType::Int32);
  return a.dtype() == DType::Int32 ? quotient : convert(quotient, a.dtype());
}

Register divide_integers(Primitive primitive, Register a, Register b) {
  const bool wants_quotient = primitive == Primitive::Divide;
  if (const std::optional<Number> known = b.known(); known && as_double(*known) > 0) {
    return wants_quotient ? a / b : a % b;
  }
  const bool is_signed = !is_unsigned(a.dtype());
  const Register divisor = select(is_signed ? equal(b, 0) | equal(b, -1) : equal(b, 0), 1, b);
  const bool in_floats = a.lanes() > 1 && a.dtype() != DType::Int64;
  const Register quotient = in_floats ? divide_in_floats(a, divisor) : a / divisor;
  if (!wants_quotient) return a - (quotient * divisor);
  return is_signed ? select(equal(b, -1), -a, quotient) : quotient;
}

Register shift(Primitive primitive, Register x, Register count) {
  const int last = (8 * byte_size(x.dtype())) - 1;
  const auto by = [&](vector_ir::Operand n) {
    return primitive == Primitive::ShiftLeft ? x << n : x >> n;
  };
  const bool keeps_sign = primitive == Primitive::ShiftRight && !is_unsigned(x.dtype());
  const std::optional<Number> known = count.known();
  if (known && as_double(*known) >= 0 && as_double(*known) <= last) return by(count);
  const Register fits = equal(count & last, count);
  return keeps_sign ? by(select(fits, count, last)) : select(fits, by(count & last), 0);
}

Register unary(Primitive primitive, Register x, DType result, const Target& target) {
  switch (primitive) {
    case Primitive::Cast: return elementary::cast(x, result, target);
    case Primitive::Bitcast: return bitcast(x, result);
    case Primitive::Negate: return -x;
    case Primitive::Abs: return is_unsigned(result) ? x : abs(x);
    case Primitive::Not: return ~x;
    case Primitive::Floor: return floor(x);
    case Primitive::Ceil: return ceil(x);
    case Primitive::Round: return round(x);
    case Primitive::Trunc: return trunc(x);
    case Primitive::Sqrt: return sqrt(x);
    case Primitive::Exp: return elementary::exp(x);
    case Primitive::Expm1: return elementary::expm1(x);
    case Primitive::Log: return elementary::log(x);
    case Primitive::Log1p: return elementary::log1p(x);
    case Primitive::Sin: return elementary::sin(x);
    case Primitive::Cos: return elementary::cos(x);
    case Primitive::Atan: return elementary::atan(x);
    case Primitive::Tanh: return elementary::tanh(x);
    case Primitive::Erf: return elementary::erf(x);
    case Primitive::Erfc: return elementary::erfc(x);
    default: return {};
  }
}

Register binary(Primitive primitive, Register a, Register b) {
  const int lanes = std::max(a.lanes(), b.lanes());
  const auto wide = [&](Register x) { return x.lanes() == lanes ? x : splat(x, lanes); };
  const bool real = is_float(a.dtype());
  switch (primitive) {
    case Primitive::Add: return a + b;
    case Primitive::Subtract: return a - b;
    case Primitive::Multiply: return a * b;
    case Primitive::Divide: return real ? a / b : divide_integers(primitive, wide(a), b);
    case Primitive::Remainder:
      return real ? elementary::fmod(wide(a), wide(b)) : divide_integers(primitive, wide(a), b);
    case Primitive::Power: return elementary::pow(a, b);
    case Primitive::Maximum:
    case Primitive::Minimum: return extreme(primitive, a, b);
    case Primitive::And: return a & b;
    case Primitive::Or: return a | b;
    case Primitive::Xor: return a ^ b;
    case Primitive::ShiftLeft:
    case Primitive::ShiftRight: return shift(primitive, a, b);
    case Primitive::Equal: return equal(a, b);
    case Primitive::NotEqual: return not_equal(a, b);
    case Primitive::Less: return a < b;
    case Primitive::LessEqual: return a <= b;
    default: return {};
  }
}

}  // namespace

Register compute(Primitive primitive, std::span<const Register> operands, DType result,
                 const Target& target) {
  Register value;
  if (operands.size() == 1) {
    value = unary(primitive, operands[0], result, target);
  } else if (operands.size() == 2) {
    value = binary(primitive, operands[0], operands[1]);
  } else if (primitive == Primitive::Select) {
    value = select(operands[0], operands[1], operands[2]);
  } else if (primitive == Primitive::MultiplyAdd) {
    value = is_float(result) ? multiply_add(operands[0], operands[1], operands[2])
                             : (operands[0] * operands[1]) + operands[2];
  }
  if (!value) {
    fail(ErrorKind::Internal, "{} on {} operands is not an elementwise computation",
         facts(primitive).name, operands.size());
  }
  return value;
}

}  // namespace firesteel::math
