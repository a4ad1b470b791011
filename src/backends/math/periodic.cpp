// The circular functions and fmod. Reducing a huge argument takes hundreds of digits, so those
// rare lanes go to the C library.
#include <numbers>
#include <string>
#include <vector>

#include "backends/math/coefficients.h"
#include "backends/math/floats.h"

namespace firesteel::math::elementary {
namespace {

using namespace coefficients;

// A count below this has exact products with the leading parts of pi / 2, and with half a float64.
constexpr double kLargestCount = 0x1p23;

// `quick`, but in the lanes that are `hard` what the C library's function gives.
Register or_from_library(Register quick, Register hard, std::string name,
                         const std::vector<Register>& operands) {
  vector_ir::Builder& builder = *quick.builder;
  if (is_single(quick)) name += 'f';
  const vector_ir::Type scalar{quick.dtype()};
  const vector_ir::Variable result(quick);
  if (quick.lanes() == 1) {
    builder.branch(hard, [&] { result.set(builder.call(name, scalar, operands)); });
    return result.get();
  }
  builder.branch(any(hard), [&] {
    builder.loop(0, quick.lanes(), 1, [&](Register lane) {
      std::vector<Register> arguments = operands;
      for (Register& argument : arguments) argument = extract(argument, lane);
      const Register exact = builder.call(name, scalar, arguments);
      result.set(insert_lane(result.get(), lane, exact));
    });
    // So that no lane depends on its neighbours.
    result.set(select(hard, result.get(), quick));
  });
  return result.get();
}

Register widen(Register x) { return is_single(x) ? convert(x, DType::Float64) : x; }

Register narrow_like(Register x, Register like) {
  return is_single(like) ? convert(x, DType::Float32) : x;
}

// sin(x + quarter_turns * pi / 2)
Register turned_sin(Register x, int quarter_turns, const std::string& name) {
  const Format format = format_of(x);
  Register wide = widen(x);
  const double rounder = format_of(wide).rounder() + quarter_turns;
  const Register biased = multiply_add(wide, 2 * std::numbers::inv_pi, rounder);
  const Register count = biased - rounder;
  for (const double part : is_single(x) ? Coefficients(kShortHalfPi64) : kHalfPi64) {
    wide = multiply_add(count, -part, wide);
  }
  const Register r = narrow_like(wide, x);
  const Register square = r * r;
  const Register sine = r * multiply_add(square, polynomial(square, kSin32, kSin64), 1.0);
  const Register cosine = multiply_add(square, polynomial(square, kCos32, kCos64), 1.0);

  const Register quadrant = is_single(x) ? convert(bits_of(biased), DType::Int32) : bits_of(biased);
  const Register sign = bitcast(quadrant << ((8 * byte_size(format.integer)) - 2), x.dtype());
  const Register quick = flip_sign(select(equal(quadrant & 1, 0), sine, cosine), sign);
  return or_from_library(quick, abs(x) > kLargestCount, name, {x});
}

}  // namespace

Register sin(Register x) { return turned_sin(x, 0, "sin"); }

Register cos(Register x) { return turned_sin(x, 1, "cos"); }

// atan(x) = pi / 2 - atan(1 / x)
Register atan(Register x) {
  const Register size = abs(x);
  const Register t = vector_ir::min(1.0, size) / vector_ir::max(1.0, size);
  const Register square = t * t;
  const Register angle = multiply_add(t * square, polynomial(square, kAtan32, kAtan64), t);
  return flip_sign(select(size > 1.0, (std::numbers::pi / 2) - angle, angle), x);
}

// Every step is exact: the divisor is taken away in two halves.
Register fmod(Register x, Register y) {
  const Register a = widen(abs(x));
  const Register b = widen(abs(y));
  const double rounder = format_of(a).rounder();
  const Register count = ((a / b) + rounder) - rounder;
  const Register head = is_single(x) ? b : leading_half(b);
  Register rest = multiply_add(-count, head, a);
  if (!is_single(x)) rest = multiply_add(-count, b - head, rest);
  rest = narrow_like(select(rest < 0.0, rest + b, rest), x);
  const Register hard = (count > kLargestCount) | (vector_ir::max(a, b) > 0x1p1022);
  return or_from_library(flip_sign(abs(rest), x), hard, "fmod", {x, y});
}

}  // namespace firesteel::math::elementary
