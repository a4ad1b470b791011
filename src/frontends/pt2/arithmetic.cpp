#include "frontends/pt2/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "support/text.h"

namespace firesteel::pt2 {
namespace {

// Real sizes have a handful. Products of sums grow exponentially without a bound.
constexpr int kMostAtoms = 512;
constexpr std::int64_t kMostExponent = 62;
// A float with so few bits, times any size, is still exact.
constexpr std::int64_t kFinestDenominator = 1 << 16;

[[noreturn]] void inexpressible(std::string_view what) {
  fail(ErrorKind::Unsupported, "{} is not supported in a symbolic size", what);
}

void count_atoms(const Size& size, int& count) {
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& atom : monomial.factors) {
      if (++count > kMostAtoms) inexpressible(text("more than {} terms", kMostAtoms));
      if (atom->is_symbol()) continue;
      count_atoms(atom->left, count);
      count_atoms(atom->right, count);
    }
  }
}

Fraction bounded(Fraction fraction) {
  int count = 0;
  count_atoms(fraction.numerator, count);
  count_atoms(fraction.denominator, count);
  if (fraction.real) count_atoms(fraction.real->bits(), count);
  return fraction;
}

// With its excess back in the numerator, which may overflow.
Fraction folded(Fraction x) {
  constexpr std::int64_t kHalf = std::int64_t{1} << 62;
  const Size half = Size(std::exchange(x.excess, 0)) * kHalf * x.denominator;
  x.numerator = x.numerator + half + half;
  return x;
}

RealSize real_of(const Fraction& x) {
  if (x.real) return *x.real;
  return x.denominator == 1 ? RealSize(x.numerator)
                            : RealSize(x.numerator) / RealSize(x.denominator);
}

// An integer with the sign of `x`.
Size sign_of(const RealSize& x) { return x.floor() + x.ceil(); }

Size truth_of(const Fraction& x) {
  if (x.real) return is_unequal(sign_of(*x.real), 0);
  const Range range = x.numerator.range();
  return range.low >= 0 && range.high <= 1 ? x.numerator : 1 - is_equal(x.numerator, 0);
}

Fraction quotient_of(const Fraction& a, const Fraction& b) {
  const Size sign = b.numerator.range().high < 0 ? -1 : 1;
  const Size denominator = sign * b.numerator * a.denominator;
  if (!provably_nonnegative(denominator)) return {.real = real_of(a) / real_of(b)};
  const std::int64_t constant = denominator.is_constant() ? denominator.constant() : 0;
  return {sign * a.numerator * b.denominator, denominator,
          constant == 0 || kFinestDenominator % constant != 0};
}

Fraction power_of(const Fraction& base, const Size& exponent) {
  if (!exponent.is_constant() || exponent.constant() < 0 || exponent.constant() > kMostExponent) {
    inexpressible("this power");
  }
  Fraction result{1};
  for (std::int64_t i = 0; i < exponent.constant(); ++i) {
    result = bounded({result.numerator * base.numerator, result.denominator * base.denominator});
  }
  return result;
}

Fraction calculate_unary(std::string_view operation, const Fraction& x) {
  if (operation == "pos" || operation == "float") return x;
  if (operation == "sqrt") return {.real = real_of(x).square_root()};
  if (x.real) {
    if (operation == "neg") return {.real = -*x.real};
    if (operation == "floor") return {x.real->floor()};
    if (operation == "ceil") return {x.real->ceil()};
    if (operation == "trunc") return {x.real->trunc()};
    inexpressible(text("{} of a float", operation));
  }
  const Size& above = x.numerator;
  const Size& below = x.denominator;
  const bool is_rounded = x.is_rounded;
  if (operation == "neg") return {-above, below, is_rounded};
  if (operation == "abs") return {max(above, -above), below, is_rounded};
  if (operation == "not_") return {1 - truth_of(x)};
  if (operation == "floor") return {above / below};
  if (operation == "ceil") return {-(-above / below)};
  if (operation == "trunc") return {(max(above, 0) / below) - (max(-above, 0) / below)};
  inexpressible(operation);
}

// `a` and `b` have been brought to one denominator.
std::optional<Size> compare(std::string_view operation, const Size& a, const Size& b) {
  if (operation == "eq") return is_equal(a, b);
  if (operation == "ne") return 1 - is_equal(a, b);
  if (operation == "le") return is_at_most(a, b);
  if (operation == "ge") return is_at_most(b, a);
  if (operation == "lt") return is_less(a, b);
  if (operation == "gt") return is_less(b, a);
  return std::nullopt;
}

Fraction calculate_on_reals(std::string_view operation, const Fraction& x, const Fraction& y) {
  const RealSize a = real_of(x);
  const RealSize b = real_of(y);
  if (operation == "add") return {.real = a + b};
  if (operation == "sub") return {.real = a + -b};
  if (operation == "mul") return {.real = a * b};
  if (operation == "truediv") return {.real = a / b};
  if (const auto truth = compare(operation, sign_of(a + -b), 0)) return {*truth};
  inexpressible(text("{} of floats", operation));
}

// Nothing unless it keeps the excess apart.
std::optional<Fraction> calculate_near_limit(std::string_view operation, const Fraction& x,
                                             const Fraction& y) {
  if (x.real || y.real || x.denominator != 1 || y.denominator != 1) return std::nullopt;
  if (operation == "add")
    return Fraction{.numerator = x.numerator + y.numerator, .excess = x.excess + y.excess};
  if (operation == "sub")
    return Fraction{.numerator = x.numerator - y.numerator, .excess = x.excess - y.excess};
  const auto truth = x.excess == y.excess ? compare(operation, x.numerator, y.numerator)
                                          : compare(operation, x.excess, y.excess);
  return truth ? std::optional(Fraction{*truth}) : std::nullopt;
}

Fraction calculate_binary(std::string_view operation, const Fraction& x, const Fraction& y) {
  if (x.excess != 0 || y.excess != 0) {
    const auto result = calculate_near_limit(operation, x, y);
    return result ? *result : calculate_binary(operation, folded(x), folded(y));
  }
  if (operation == "pow" && !y.real && y.numerator * 2 == y.denominator) {
    return calculate_unary("sqrt", x);
  }
  if (x.real || y.real) return calculate_on_reals(operation, x, y);
  const Size a = x.numerator * y.denominator;
  const Size b = y.numerator * x.denominator;
  const Size below = x.denominator * y.denominator;
  if (const auto truth = compare(operation, a, b)) return {*truth};
  if (x.is_rounded || y.is_rounded) return calculate_on_reals(operation, x, y);
  if (operation == "add") return {a + b, below};
  if (operation == "sub") return {a - b, below};
  if (operation == "mul") return {x.numerator * y.numerator, below};
  if (operation == "truediv") return quotient_of(x, y);
  if (operation == "floordiv") return {a / b};
  if (operation == "mod") return {a % b, below};
  if (operation == "min") return {min(a, b), below};
  if (operation == "max") return {max(a, b), below};
  if (operation == "pow") return power_of(x, y.integer());
  if (operation == "lshift") return {x.integer() * power_of({2}, y.integer()).numerator};
  if (operation == "rshift") return {x.integer() / power_of({2}, y.integer()).numerator};
  if (truth_of(x) == x.integer() && truth_of(y) == y.integer()) {
    if (operation == "and_") return {min(a, b)};
    if (operation == "or_") return {max(a, b)};
  }
  inexpressible(operation);
}

}  // namespace

Size Fraction::integer() const {
  if (real || denominator != 1) inexpressible("a fraction in place of an integer");
  return folded(*this).numerator;
}

Fraction fraction_of(std::uint64_t integer) {
  constexpr std::uint64_t kLimit = std::uint64_t{1} << 63;
  // Any size that has to be compared with a number this close is far below it.
  constexpr std::uint64_t kClose = std::uint64_t{1} << 32;
  if (integer < kLimit - kClose) return {static_cast<std::int64_t>(integer)};
  return {.numerator = static_cast<std::int64_t>(integer - kLimit), .excess = 1};
}

Fraction fraction_of(double real) {
  for (std::int64_t denominator = 1; denominator <= kFinestDenominator; denominator *= 2) {
    const double scaled = real * static_cast<double>(denominator);
    if (std::abs(scaled) < 0x1p53 && scaled == std::floor(scaled)) {
      return {static_cast<std::int64_t>(scaled), denominator};
    }
  }
  return {.real = RealSize(real)};
}

Fraction calculate(std::string_view operation, std::span<const Fraction> operands) {
  if (operands.empty()) inexpressible(operation);
  if (operands.size() == 1)
    return bounded(
        calculate_unary(operation, operation == "pos" ? operands[0] : folded(operands[0])));
  if (operation == "ite" && operands.size() == 3) {
    const Size otherwise = operands[2].integer();
    return bounded({otherwise + (truth_of(operands[0]) * (operands[1].integer() - otherwise))});
  }
  Fraction result = operands[0];
  for (const Fraction& next : operands.subspan(1)) {
    result = bounded(calculate_binary(operation, result, next));
  }
  return result;
}

}  // namespace firesteel::pt2
