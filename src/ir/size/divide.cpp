// Floor division. Most divisions come from reshaping an index, and vanish here.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "ir/size/atom.h"
#include "ir/size/size.h"

namespace firesteel {
namespace {

// dividend = quotient * divisor + remainder
struct Division {
  Size quotient;
  Size remainder;
};

Division take_out_multiples(const Size& dividend, std::int64_t divisor) {
  std::vector<Monomial> multiples;
  std::vector<Monomial> others;
  for (const Monomial& monomial : dividend.monomials()) {
    if (monomial.coefficient % divisor == 0) {
      multiples.push_back({monomial.coefficient / divisor, monomial.factors});
    } else {
      others.push_back(monomial);
    }
  }
  const std::int64_t whole = floor_divide(dividend.constant(), divisor);
  return {Size(whole, std::move(multiples)),
          Size(((dividend.constant() % divisor) + divisor) % divisor, std::move(others))};
}

std::optional<Size> exact_quotient(const Monomial& dividend, const Monomial& divisor) {
  const auto before = [](auto& a, auto& b) { return compare(*a, *b) < 0; };
  if (dividend.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(dividend.factors, divisor.factors, before)) {
    return std::nullopt;
  }
  Monomial quotient{dividend.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(dividend.factors, divisor.factors,
                              std::back_inserter(quotient.factors), before);
  return to_size(quotient);
}

Division long_division(const Size& dividend, const Size& divisor) {
  Division division{0, dividend};
  for (std::size_t i = 0; i < division.remainder.monomials().size();) {
    if (const auto part =
            exact_quotient(division.remainder.monomials()[i], divisor.monomials()[0])) {
      division = {division.quotient + *part, division.remainder - *part * divisor};
      i = 0;
    } else {
      ++i;
    }
  }
  return division;
}

// `dividend` holds no multiple of `divisor`, which is above 1.
Size divide_rest(const Size& dividend, std::int64_t divisor) {
  const Range range = dividend.range();
  if (floor_divide(range.low, divisor) == floor_divide(range.high, divisor)) {
    return floor_divide(range.low, divisor);
  }
  // (g a + b) / (g d) = (a + b / g) / d, which helps where b / g is constant or cancels.
  std::vector<std::int64_t> factors;
  for (const Monomial& monomial : dividend.monomials()) {
    const std::int64_t factor = std::gcd(monomial.coefficient, divisor);
    if (factor == 1 || std::ranges::count(factors, factor) != 0) continue;
    factors.push_back(factor);
    const Division parts = take_out_multiples(dividend, factor);
    const Size carry = parts.remainder / factor;
    const Size reduced = parts.quotient + carry;
    if (carry.is_constant() || reduced.monomials().size() < parts.quotient.monomials().size()) {
      return reduced / (divisor / factor);
    }
  }
  // (x / a + c) / d = (x + a c) / (a d)
  const Size variable_part = dividend - dividend.constant();
  if (const Atom* inner = variable_part.as_atom();
      inner != nullptr && inner->kind == Atom::Kind::FloorDivide && inner->right.is_constant()) {
    return (inner->left + inner->right * dividend.constant()) / (inner->right * divisor);
  }
  return make_atom(Atom::Kind::FloorDivide, dividend, divisor);
}

Size divide_by_symbolic(const Size& dividend, const Size& divisor) {
  // Taking out multiples assumes a divisor other than zero. An index is only ever computed inside
  // a tensor that has elements, so there the assumption is free.
  const bool nonzero = has_counters(dividend) || provably_different(divisor, 0);
  if (!nonzero) return make_atom(Atom::Kind::FloorDivide, dividend, divisor);
  const auto [quotient, remainder] = long_division(dividend, divisor);
  if (remainder == 0 || (provably_nonnegative(remainder) && provably_less(remainder, divisor))) {
    return quotient;
  }
  // As for constants, try the factors of the divisor one at a time.
  std::vector<Size> factors = {divisor.known_divisor()};
  for (const AtomRef& atom : divisor.monomials()[0].factors) factors.emplace_back(atom);
  for (const Size& factor : factors) {
    if (factor == 1 || factor == divisor || !provably_nonnegative(divisor)) continue;
    const auto split = [&](const Size& size) {
      return factor.is_constant() ? take_out_multiples(size, factor.constant())
                                  : long_division(size, factor);
    };
    const Division below = split(divisor);
    const Division above = split(remainder);
    if (below.remainder == 0 && provably_nonnegative(above.remainder) &&
        provably_less(above.remainder, factor)) {
      return quotient + above.quotient / below.quotient;
    }
  }
  return quotient + make_atom(Atom::Kind::FloorDivide, remainder, divisor);
}

}  // namespace

Size operator/(const Size& a, const Size& b) {
  if (a == 0 || b == 0) return 0;
  if (b == 1) return a;
  if (!b.is_constant()) return divide_by_symbolic(a, b);
  if (a.is_constant()) return floor_divide(a.constant(), b.constant());
  if (b.constant() < 0) return -a / -b;
  const Division parts = take_out_multiples(a, b.constant());
  return parts.quotient + divide_rest(parts.remainder, b.constant());
}

Size operator%(const Size& a, const Size& b) { return a - b * (a / b); }

Size ceil_divide(const Size& a, const Size& b) { return (a + b - 1) / b; }

}  // namespace firesteel
