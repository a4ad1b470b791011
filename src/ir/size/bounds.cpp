// Ranges of sizes, proofs of inequalities, and the minima and maxima that those settle.
#include <algorithm>

#include "ir/size/atom.h"
#include "ir/size/size.h"

namespace firesteel {
namespace {

constexpr Range kUnbounded;

bool is_infinite(std::int64_t bound) { return bound == kUnbounded.low || bound == kUnbounded.high; }

std::int64_t multiply_bounds(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  std::int64_t result = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &result)) {
    return (a < 0) != (b < 0) ? kUnbounded.low : kUnbounded.high;
  }
  return result;
}

std::int64_t add_bounds(std::int64_t a, std::int64_t b, std::int64_t unknown) {
  std::int64_t sum = 0;
  return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) ? unknown : sum;
}

std::int64_t divide_bounds(std::int64_t a, std::int64_t positive) {
  return is_infinite(a) ? a : floor_divide(a, positive);
}

Range operator+(Range a, Range b) {
  return {add_bounds(a.low, b.low, kUnbounded.low), add_bounds(a.high, b.high, kUnbounded.high)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] =
      std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                   multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

Range termwise_range(const Size& size) {
  Range sum{size.constant(), size.constant()};
  for (const Monomial& monomial : size.monomials()) {
    Range term{monomial.coefficient, monomial.coefficient};
    for (const AtomRef& factor : monomial.factors) term = term * factor->range;
    sum = sum + term;
  }
  return sum;
}

// size = rest + scale * (x % divisor), found from a monomial that holds x / divisor.
struct Remainder {
  Size rest;
  std::int64_t scale;
  std::int64_t divisor;
};

std::optional<Remainder> find_remainder(const Size& size) {
  if (size.monomials().size() < 2) return std::nullopt;
  for (const Monomial& monomial : size.monomials()) {
    const Atom& atom = *monomial.factors[0];
    if (monomial.factors.size() != 1 || atom.kind != Atom::Kind::FloorDivide) continue;
    const std::int64_t divisor = atom.right.constant();
    if (!atom.right.is_constant() || monomial.coefficient % divisor != 0) continue;
    const std::int64_t scale = -monomial.coefficient / divisor;
    Size rest = size - to_size(monomial) - atom.left * scale;
    if (rest.monomials().size() + 1 < size.monomials().size()) {
      return Remainder{std::move(rest), scale, divisor};
    }
  }
  return std::nullopt;
}

// Parameters restated from their lowest values, which shows (s0 - 2) * (s1 - 2) to be nonnegative.
bool nonnegative_from_lowest_values(const Size& size) {
  Size shifted = size.constant();
  for (const Monomial& monomial : size.monomials()) {
    Size term = monomial.coefficient;
    for (const AtomRef& factor : monomial.factors) {
      if (is_infinite(factor->range.low) || std::abs(factor->range.low) > (1 << 12)) return false;
      term = term * (Size(factor) + factor->range.low);
    }
    shifted = shifted + term;
  }
  return shifted.constant() >= 0 &&
         std::ranges::all_of(shifted.monomials(), [](auto& m) { return m.coefficient > 0; });
}

bool prove(const Size& size, int budget);

// Sizes that the atom is never below, or never above.
std::vector<Size> bounds_of(const Atom& atom, bool upper) {
  switch (atom.kind) {
    case Atom::Kind::Counter: return {upper ? atom.left - 1 : 0};
    case Atom::Kind::Minimum:
    case Atom::Kind::Maximum:
      if (upper == (atom.kind == Atom::Kind::Minimum)) return {atom.left, atom.right};
      break;
    default: break;
  }
  const std::int64_t bound = upper ? atom.range.high : atom.range.low;
  return is_infinite(bound) ? std::vector<Size>{} : std::vector<Size>{bound};
}

// Proves size >= 0 by moving `atom`, in which it is linear, to its worst case.
bool prove_at_worst_case(const Size& size, const AtomRef& atom, int budget) {
  Size slope;
  for (Monomial monomial : size.monomials()) {
    const auto count =
        std::erase_if(monomial.factors, [&](auto& f) { return compare(*f, *atom) == 0; });
    if (count > 1) return false;
    if (count == 1) slope = slope + to_size(monomial);
  }
  const bool falling = !prove(slope, budget);
  if (falling && !prove(-slope, budget)) return false;
  const Size rest = size - slope * Size(atom);
  if (std::ranges::any_of(bounds_of(*atom, falling),
                          [&](const Size& bound) { return prove(rest + slope * bound, budget); })) {
    return true;
  }
  if (atom->kind != Atom::Kind::FloorDivide || !atom->right.is_constant()) return false;
  // d * (x / d) lies in [x - d + 1, x]. A whole number above -1 is not negative.
  const Size& divisor = atom->right;
  const Size worst = falling ? atom->left : atom->left - divisor + 1;
  return prove(rest * divisor + slope * worst + divisor - 1, budget);
}

// `budget` bounds the depth of the search.
bool prove(const Size& size, int budget) {
  if (size.is_constant()) return size.constant() >= 0;
  const Range range = size.range();
  if (range.low >= 0) return true;
  // The hints are one possible case, and the cheapest counterexample.
  if (range.high < 0 || budget == 0 || size.hint() < 0) return false;
  AtomRef chosen;
  const auto rank = [](const AtomRef& atom) {
    return std::tuple(atom->counters != 0, atom->kind, atom->id);
  };
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& factor : monomial.factors) {
      if (!chosen || rank(factor) > rank(chosen)) chosen = factor;
    }
  }
  if (chosen->counters == 0 && nonnegative_from_lowest_values(size)) return true;
  return chosen->kind != Atom::Kind::Parameter && prove_at_worst_case(size, chosen, budget - 1);
}

}  // namespace

Range Size::range() const {
  Range range = termwise_range(*this);
  if (const auto remainder = find_remainder(*this)) {
    const Range other = remainder->rest.range() + Range{remainder->scale, remainder->scale} *
                                                      Range{0, remainder->divisor - 1};
    range = {std::max(range.low, other.low), std::min(range.high, other.high)};
  }
  return range;
}

Range range_of(Atom::Kind kind, const Size& left, const Size& right) {
  Range a = left.range();
  const Range b = right.range();
  if (is_real(kind)) return range_of_real(kind, a, b);
  if (kind == Atom::Kind::Minimum) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (kind == Atom::Kind::Maximum) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (b.low < 0 && !provably_nonnegative(right)) return kUnbounded;
  if (a.low < 0 && provably_nonnegative(left)) a.low = 0;
  const std::int64_t least = std::max<std::int64_t>(b.low, 1);
  const std::int64_t most = std::max(b.high, least);
  Range result{divide_bounds(a.low, a.low < 0 ? least : most),
               divide_bounds(a.high, a.high < 0 ? most : least)};
  if (b.low <= 0)
    result = {std::min<std::int64_t>(result.low, 0), std::max<std::int64_t>(result.high, 0)};
  return result;
}

bool provably_nonnegative(const Size& size) {
  constexpr int kDeepestProof = 10;
  try {
    return prove(size, kDeepestProof);
  } catch (const std::runtime_error&) {
    return false;  // A proof that overflows is no proof.
  }
}

Size min(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant(), b.constant());
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return a.hash() < b.hash() ? make_atom(Atom::Kind::Minimum, a, b)
                             : make_atom(Atom::Kind::Minimum, b, a);
}

Size max(const Size& a, const Size& b) {
  const Size least = min(a, b);
  if (least == a) return b;
  if (least == b) return a;
  return make_atom(Atom::Kind::Maximum, least.as_atom()->left, least.as_atom()->right);
}

}  // namespace firesteel
