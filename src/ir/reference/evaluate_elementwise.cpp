#include "ir/reference/evaluate_elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "support/text.h"

namespace firesteel {
namespace {

[[noreturn]] void undefined(Primitive primitive, DType dtype) {
  fail(ErrorKind::Invalid, "{} is not an elementwise primitive on {}", facts(primitive).name,
       name_of(dtype));
}

// A double has over twice float32's digits, so rounding its sum, product, quotient or root again
// gives what float32 arithmetic gives.
double on_floats(Primitive primitive, double a, double b, double c, DType dtype) {
  switch (primitive) {
    case Primitive::Negate: return -a;
    case Primitive::Abs: return std::abs(a);
    case Primitive::Floor: return std::floor(a);
    case Primitive::Ceil: return std::ceil(a);
    case Primitive::Round: return std::nearbyint(a);
    case Primitive::Trunc: return std::trunc(a);
    case Primitive::Sqrt: return std::sqrt(a);
    case Primitive::Exp: return std::exp(a);
    case Primitive::Expm1: return std::expm1(a);
    case Primitive::Log: return std::log(a);
    case Primitive::Log1p: return std::log1p(a);
    case Primitive::Sin: return std::sin(a);
    case Primitive::Cos: return std::cos(a);
    case Primitive::Atan: return std::atan(a);
    case Primitive::Tanh: return std::tanh(a);
    case Primitive::Erf: return std::erf(a);
    case Primitive::Erfc: return std::erfc(a);
    case Primitive::Add: return a + b;
    case Primitive::Subtract: return a - b;
    case Primitive::Multiply: return a * b;
    case Primitive::Divide: return a / b;
    case Primitive::Remainder: return std::fmod(a, b);
    case Primitive::Power: return std::pow(a, b);
    case Primitive::Maximum: return std::isnan(a) || a > b ? a : b;
    case Primitive::Minimum: return std::isnan(a) || a < b ? a : b;
    case Primitive::MultiplyAdd:
      if (dtype == DType::Float64) return std::fma(a, b, c);
      return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    default: undefined(primitive, dtype);
  }
}

// The result is right in its low bits; the caller wraps it to the dtype.
std::uint64_t on_integers(Primitive primitive, std::int64_t a, std::int64_t b, std::int64_t c,
                          DType dtype) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool shifts_all_out = y >= 8U * static_cast<std::uint64_t>(byte_size(dtype));
  if ((primitive == Primitive::Divide || primitive == Primitive::Remainder) && b == 0) {
    fail(ErrorKind::Runtime, "integer division by zero");
  }
  switch (primitive) {
    case Primitive::Negate: return -x;
    case Primitive::Abs: return a < 0 ? -x : x;
    case Primitive::Not: return dtype == DType::Bool ? x ^ 1U : ~x;
    case Primitive::Add: return x + y;
    case Primitive::Subtract: return x - y;
    case Primitive::Multiply: return x * y;
    case Primitive::Divide: return b == -1 ? -x : a / b;
    case Primitive::Remainder: return b == -1 ? 0 : a % b;
    case Primitive::Maximum: return std::max(a, b);
    case Primitive::Minimum: return std::min(a, b);
    case Primitive::And: return x & y;
    case Primitive::Or: return x | y;
    case Primitive::Xor: return x ^ y;
    case Primitive::ShiftLeft: return shifts_all_out ? 0 : x << y;
    case Primitive::ShiftRight: return a >> (shifts_all_out ? 63 : b);
    case Primitive::MultiplyAdd: return (x * y) + c;
    default: undefined(primitive, dtype);
  }
}

template <typename T>
bool compare(Primitive primitive, T a, T b) {
  if (primitive == Primitive::Equal) return a == b;
  if (primitive == Primitive::NotEqual) return a != b;
  return primitive == Primitive::Less ? a < b : a <= b;
}

}  // namespace

Number evaluate_elementwise(Primitive primitive, std::span<const Number> operands,
                            DType operand_dtype, DType result_dtype) {
  switch (primitive) {
    case Primitive::Materialize:
    case Primitive::Cast: return convert(operands[0], result_dtype);
    case Primitive::Bitcast: {
      std::uint64_t bits = 0;
      store_number(&bits, operand_dtype, operands[0]);
      return load_number(&bits, result_dtype);
    }
    case Primitive::Select: return operands[as_double(operands[0]) != 0 ? 1 : 2];
    case Primitive::Check:
      if (as_double(operands[1]) == 0) fail(ErrorKind::Runtime, "a check does not hold");
      return operands[0];
    default: break;
  }
  if (is_float(operand_dtype)) {
    std::array<double, 3> x{};
    std::ranges::transform(operands, x.begin(), as_double);
    if (is_comparison(primitive)) return std::int64_t{compare(primitive, x[0], x[1]) ? 1 : 0};
    return convert(on_floats(primitive, x[0], x[1], x[2], operand_dtype), result_dtype);
  }
  std::array<std::int64_t, 3> x{};
  std::ranges::transform(operands, x.begin(), [](Number n) { return std::get<std::int64_t>(n); });
  if (is_comparison(primitive)) return std::int64_t{compare(primitive, x[0], x[1]) ? 1 : 0};
  const std::uint64_t bits = on_integers(primitive, x[0], x[1], x[2], operand_dtype);
  return convert(static_cast<std::int64_t>(bits), result_dtype);
}

}  // namespace firesteel
