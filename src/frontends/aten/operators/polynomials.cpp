// The classical orthogonal polynomials, by their recurrences in float64. As in eager, a degree is
// cut to a whole number, a negative one gives zero, and there is no gradient.
#include <utility>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// The first four are Chebyshev's kinds. H is the physicists' Hermite polynomial, and He the
// probabilists'.
enum class Polynomial : std::uint8_t { T, U, V, W, Legendre, Laguerre, H, He };
using enum Polynomial;

// A constant degree up to this is written out, so that it fuses.
constexpr double kMostUnrolled = 32;
// Above this degree, Chebyshev's polynomials on [-1, 1] are taken from their angles.
constexpr double kMostChebyshevSteps = 8;

Value of_first_degree(Polynomial which, Value x) {
  switch (which) {
    case U:
    case H: return 2 * x;
    case V: return 2 * x - 1;
    case W: return 2 * x + 1;
    case Laguerre: return 1 - x;
    default: return x;
  }
}

// The polynomial of degree k + 1 from those of degrees k and k - 1.
Value of_next_degree(Polynomial which, Value x, Value k, Value current, Value previous) {
  switch (which) {
    case Legendre: return ((2 * k + 1) * x * current - k * previous) / (k + 1);
    case Laguerre: return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
    case H: return 2 * (x * current - k * previous);
    case He: return x * current - k * previous;
    default: return 2 * x * current - previous;
  }
}

// The polynomial of degree max(steps, 1). It overflows where `dtype` would, and so ends in NaN.
Value climb(Polynomial which, Value x, Value steps, std::optional<double> most_steps, DType dtype) {
  const auto advance = [&](Value k, Value current, Value previous) {
    Value next = of_next_degree(which, x, k, current, previous);
    next = where(abs(next) > largest_finite(dtype), next * kInfinity, next);
    return where(k < steps, next, current);
  };
  Value previous = filled(x, x.shape(), 1);
  Value current = of_first_degree(which, x);
  if (most_steps && *most_steps <= kMostUnrolled) {
    for (int k = 1; k < *most_steps; ++k)
      previous = std::exchange(current, advance(number_like(x, k), current, previous));
    return current;
  }
  const auto goes_on = [&](Operand k, Value latest) {
    return reshape(reduce((k < steps) & ~is_nan(latest), Primitive::Maximum, all_axes(x)), {});
  };
  return repeat_while(Values{goes_on(1, current), current, previous},
                      [&](const Size& round, std::span<const Value> carried) {
                        const Value k = size_like(x, round) + 1;
                        const Value next = advance(k, carried[1], carried[2]);
                        return Values{goes_on(k + 1, next), next, carried[1]};
                      })[1];
}

// (-1)^n below zero, and 1 elsewhere.
Value parity(Value x, Value n) {
  return where((x < 0) & not_equal(n, 2 * floor(n * 0.5)), -1, number_like(x, 1));
}

// For x = cos(angle), with the angle taken from the nearer end. Mirroring exchanges V and W.
Value chebyshev_by_angle(Polynomial which, Value x, Value n) {
  const Value angle = 2 * atan(sqrt((1 - abs(x)) / (1 + abs(x))));
  const double shift = which == T ? 0 : which == U ? 1 : 0.5;
  const Value cosines = cos((n + shift) * angle) / cos(shift * angle);
  if (which == T) return parity(x, n) * cosines;
  const Value sines =
      where(equal(angle, 0), n / shift + 1, sin((n + shift) * angle) / sin(shift * angle));
  if (which == U) return parity(x, n) * sines;
  return parity(x, n) * where(which == V ? x < 0 : x >= 0, sines, cosines);
}

Value evaluate(Polynomial which, bool is_shifted, Value argument, Value degree) {
  const DType dtype = argument.dtype();
  const std::optional<double> fixed = known(degree);
  const Shape shape = broadcast_shape({argument, degree});
  Value x = stretch(to(detach(argument), DType::Float64), shape);
  if (is_shifted) x = 2 * x - 1;
  const Value n = trunc(to(detach(degree), DType::Float64));
  const Value has_degree = (n >= 0) & (n < 0x1p63);

  // Where no steps are needed, and what stands in their place.
  Value is_direct;
  Value direct = number_like(x, 1);
  if (which == H || which == He) {
    is_direct = n > (dtype == DType::Float64 ? 512 : 128);  // Eager gives up there.
    direct = number_like(x, kNan);
  } else if (which == Laguerre) {
    is_direct = equal(x, 0);
  } else if (which == Legendre) {
    is_direct = equal(abs(x), 1);
    direct = parity(x, n);
  } else if (fixed && *fixed <= kMostUnrolled) {
    is_direct = truth(number_like(x, 0));
  } else {
    is_direct = (abs(x) <= 1) & (n > kMostChebyshevSteps);
    direct = chebyshev_by_angle(which, x, n);
  }
  const Value climbed = climb(which, x, where(has_degree & ~is_direct, n, 0), fixed, dtype);
  return to(where(has_degree, where(equal(n, 0), 1, where(is_direct, direct, climbed)), 0), dtype);
}

template <Polynomial Which, bool IsShifted = false>
void add_polynomial(Table& table, std::string_view name) {
  table.elementwise(text("special_{0} special_{0}.x_scalar special_{0}.n_scalar", name), "x, n",
                    ToFloat, [](Value x, Value n) { return evaluate(Which, IsShifted, x, n); });
}

}  // namespace

void add_polynomials(Table& table) {
  add_polynomial<T>(table, "chebyshev_polynomial_t");
  add_polynomial<U>(table, "chebyshev_polynomial_u");
  add_polynomial<V>(table, "chebyshev_polynomial_v");
  add_polynomial<W>(table, "chebyshev_polynomial_w");
  add_polynomial<T, true>(table, "shifted_chebyshev_polynomial_t");
  add_polynomial<U, true>(table, "shifted_chebyshev_polynomial_u");
  add_polynomial<V, true>(table, "shifted_chebyshev_polynomial_v");
  add_polynomial<W, true>(table, "shifted_chebyshev_polynomial_w");
  add_polynomial<Legendre>(table, "legendre_polynomial_p");
  add_polynomial<Laguerre>(table, "laguerre_polynomial_l");
  add_polynomial<H>(table, "hermite_polynomial_h");
  add_polynomial<He>(table, "hermite_polynomial_he");
}

}  // namespace firesteel::aten
