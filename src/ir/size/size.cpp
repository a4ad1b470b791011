// The canonical form and its ring operations.
#include "ir/size/size.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "ir/size/atom.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel {
namespace {

[[noreturn]] void overflow() { fail(ErrorKind::Unsupported, "a size does not fit in 64 bits"); }

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

// Higher degrees first, then lexicographic: an order that polynomial division terminates on.
std::strong_ordering compare_factors(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  for (std::size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare_sizes(const Size& a, const Size& b) {
  if (a.constant() != b.constant()) return a.constant() <=> b.constant();
  const auto left = a.monomials();
  const auto right = b.monomials();
  if (left.size() != right.size()) return left.size() <=> right.size();
  if (left.data() == right.data()) return std::strong_ordering::equal;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (const auto order = left[i].coefficient <=> right[i].coefficient; order != 0) return order;
    if (const auto order = compare_factors(left[i], right[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::uint64_t counters_in(const Size& size) {
  std::uint64_t counters = 0;
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& factor : monomial.factors) counters |= factor->counters;
  }
  return counters;
}

std::int64_t apply(Atom::Kind kind, std::int64_t left, std::int64_t right) {
  if (is_real(kind)) return apply_real(kind, left, right);
  if (kind == Atom::Kind::FloorDivide) return floor_divide(left, right);
  return kind == Atom::Kind::Minimum ? std::min(left, right) : std::max(left, right);
}

template <typename ValueOf>
std::int64_t add_up(const Size& size, ValueOf value_of) {
  std::int64_t sum = size.constant();
  for (const Monomial& monomial : size.monomials()) {
    std::int64_t term = monomial.coefficient;
    for (const AtomRef& factor : monomial.factors) term = checked_multiply(term, value_of(*factor));
    sum = checked_add(sum, term);
  }
  return sum;
}

Size seal(Atom atom) {
  atom.hash = mix(static_cast<std::uint64_t>(atom.kind), atom.id);
  if (!atom.is_symbol()) atom.hash = mix(mix(atom.hash, atom.left.hash()), atom.right.hash());
  return Size(std::make_shared<const Atom>(std::move(atom)));
}

bool mentions(const Atom& atom, const Atom& counter) {
  if ((atom.counters & counter.counters) == 0) return false;
  if (atom.is_symbol()) return atom.id == counter.id;
  const auto inside = [&](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [&](auto& f) { return mentions(*f, counter); });
  };
  return std::ranges::any_of(atom.left.monomials(), inside) ||
         std::ranges::any_of(atom.right.monomials(), inside);
}

// Nothing if no symbol inside was replaced.
std::optional<Size> substitute_in(const Size& size, const Replacement& replace);

std::optional<Size> substitute_in(const Atom& atom, const Replacement& replace) {
  if (atom.is_symbol()) return replace(atom);
  const auto left = substitute_in(atom.left, replace);
  const auto right = substitute_in(atom.right, replace);
  if (!left && !right) return std::nullopt;
  return combine(atom.kind, left.value_or(atom.left), right.value_or(atom.right));
}

std::optional<Size> substitute_in(const Size& size, const Replacement& replace) {
  std::int64_t constant = size.constant();
  std::vector<Monomial> sum;
  bool changed = false;
  for (const Monomial& monomial : size.monomials()) {
    Monomial kept{monomial.coefficient, {}};
    Size replaced = 1;
    for (const AtomRef& factor : monomial.factors) {
      if (const auto value = substitute_in(*factor, replace)) {
        replaced = replaced * *value;
      } else {
        kept.factors.push_back(factor);
      }
    }
    if (kept.factors.size() == monomial.factors.size()) {
      sum.push_back(std::move(kept));
      continue;
    }
    changed = true;
    replaced = replaced * to_size(kept);
    constant = checked_add(constant, replaced.constant());
    std::ranges::copy(replaced.monomials(), std::back_inserter(sum));
  }
  if (!changed) return std::nullopt;
  return Size(constant, std::move(sum));
}

std::string show(const AtomRef& atom) {
  const auto operand = [](const Size& size) {
    const bool simple = size.is_constant() || size.as_atom() != nullptr;
    return simple ? to_string(size) : "(" + to_string(size) + ")";
  };
  if (is_real(atom->kind)) return show_real(*atom);
  switch (atom->kind) {
    case Atom::Kind::Parameter:
      return atom->id < Size::kFirstFound ? text("s{}", atom->id)
                                          : text("u{}", atom->id - Size::kFirstFound);
    case Atom::Kind::Counter: return "i" + std::to_string(atom->id);
    case Atom::Kind::FloorDivide: return text("({}/{})", operand(atom->left), operand(atom->right));
    default:
      return text("{}({}, {})", atom->kind == Atom::Kind::Minimum ? "min" : "max",
                  to_string(atom->left), to_string(atom->right));
  }
}

}  // namespace

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.is_symbol()) return a.id <=> b.id;
  if (a.hash != b.hash) return a.hash <=> b.hash;
  const auto order = compare_sizes(a.left, b.left);
  return order != 0 ? order : compare_sizes(a.right, b.right);
}

Size to_size(const Monomial& monomial) {
  return monomial.factors.empty() ? Size(monomial.coefficient) : Size(0, {monomial});
}

std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_multiply(a, -1);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Size make_atom(Atom::Kind kind, const Size& left, const Size& right) {
  return seal({.kind = kind,
               .left = left,
               .right = right,
               .range = range_of(kind, left, right),
               .hint = apply(kind, left.hint(), right.hint()),
               .counters = counters_in(left) | counters_in(right)});
}

Size combine(Atom::Kind kind, const Size& left, const Size& right) {
  if (is_real(kind)) return combine_real(kind, left, right);
  if (kind == Atom::Kind::FloorDivide) return left / right;
  return kind == Atom::Kind::Minimum ? min(left, right) : max(left, right);
}

Size::Size(AtomRef atom) : Size(0, {Monomial{1, {std::move(atom)}}}) {}

Size::Size(std::int64_t constant, std::vector<Monomial> monomials) : constant_(constant) {
  std::ranges::sort(monomials, [](auto& a, auto& b) { return compare_factors(a, b) < 0; });
  std::size_t last = 0;
  for (std::size_t i = 1; i < monomials.size(); ++i) {
    if (compare_factors(monomials[last], monomials[i]) == 0) {
      monomials[last].coefficient =
          checked_add(monomials[last].coefficient, std::exchange(monomials[i].coefficient, 0));
    } else {
      last = i;
    }
  }
  std::erase_if(monomials, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  if (!monomials.empty()) {
    monomials_ = std::make_shared<const std::vector<Monomial>>(std::move(monomials));
  }
}

Size Size::parameter(int index, Range range, std::int64_t hint) {
  return seal({.kind = Atom::Kind::Parameter, .id = index, .range = range, .hint = hint});
}

Size Size::counter(int id, const Size& extent) {
  const std::int64_t most = std::max<std::int64_t>(extent.range().high, 1);
  return seal({.kind = Atom::Kind::Counter,
               .id = id,
               .left = extent,
               .range = {0, most == Range{}.high ? most : most - 1},
               .counters = std::uint64_t{1} << (id % 64)});
}

std::span<const Monomial> Size::monomials() const {
  return monomials_ ? std::span<const Monomial>(*monomials_) : std::span<const Monomial>();
}

const Atom* Size::as_atom() const {
  const auto all = monomials();
  const bool single =
      constant_ == 0 && all.size() == 1 && all[0].coefficient == 1 && all[0].factors.size() == 1;
  return single ? all[0].factors[0].get() : nullptr;
}

std::int64_t Size::hint() const {
  return add_up(*this, [](const Atom& atom) { return atom.hint; });
}

std::int64_t Size::known_divisor() const {
  if (constant_ == Range{}.low) return 1;
  std::int64_t divisor = std::abs(constant_);
  for (const Monomial& monomial : monomials()) divisor = std::gcd(divisor, monomial.coefficient);
  return divisor;
}

std::uint64_t Size::hash() const {
  std::uint64_t hash = mix(0, constant_);
  for (const Monomial& monomial : monomials()) {
    hash = mix(hash, monomial.coefficient);
    for (const AtomRef& factor : monomial.factors) hash = mix(hash, factor->hash);
  }
  return hash;
}

bool operator==(const Size& a, const Size& b) { return compare_sizes(a, b) == 0; }

Size operator+(const Size& a, const Size& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Monomial> sum(a.monomials().begin(), a.monomials().end());
  std::ranges::copy(b.monomials(), std::back_inserter(sum));
  return {checked_add(a.constant(), b.constant()), std::move(sum)};
}

Size operator-(const Size& a, const Size& b) { return a + -b; }

Size operator-(const Size& a) { return a * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Monomial> sum;
  const auto add_scaled = [&](const Size& size, std::int64_t scale) {
    if (scale == 0) return;
    for (const Monomial& monomial : size.monomials()) {
      sum.push_back({checked_multiply(monomial.coefficient, scale), monomial.factors});
    }
  };
  add_scaled(a, b.constant());
  add_scaled(b, a.constant());
  for (const Monomial& left : a.monomials()) {
    for (const Monomial& right : b.monomials()) {
      Monomial& both =
          sum.emplace_back(Monomial{checked_multiply(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(both.factors),
                         [](auto& x, auto& y) { return compare(*x, *y) < 0; });
    }
  }
  return {checked_multiply(a.constant(), b.constant()), std::move(sum)};
}

Size substitute(const Size& size, const Replacement& replace) {
  return substitute_in(size, replace).value_or(size);
}

Size substitute(const Size& size, const Size& counter, const Size& value) {
  if (!depends_on(size, counter)) return size;
  return substitute(size, [&](const Atom& symbol) {
    return compare(symbol, *counter.as_atom()) == 0 ? std::optional(value) : std::nullopt;
  });
}

bool is_found(const Size& size, int first) {
  bool found = false;
  for_each_atom(size, [&](const Atom& atom) {
    found = found || (atom.kind == Atom::Kind::Parameter && atom.id >= first);
  });
  return found;
}

void for_each_atom(const Size& size, const std::function<void(const Atom&)>& visit) {
  for (const Monomial& monomial : size.monomials()) {
    for (const AtomRef& factor : monomial.factors) {
      if (!factor->is_symbol()) {
        for_each_atom(factor->left, visit);
        for_each_atom(factor->right, visit);
      }
      visit(*factor);
    }
  }
}

bool has_counters(const Size& size) { return counters_in(size) != 0; }

bool depends_on(const Size& size, const Size& counter) {
  const Atom& wanted = *counter.as_atom();
  return std::ranges::any_of(size.monomials(), [&](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [&](auto& f) { return mentions(*f, wanted); });
  });
}

std::optional<Size> stride_along(const Size& size, const Size& counter) {
  const Atom& wanted = *counter.as_atom();
  Size stride;
  for (const Monomial& monomial : size.monomials()) {
    const auto involved = [&](const AtomRef& factor) { return mentions(*factor, wanted); };
    const auto first = std::ranges::find_if(monomial.factors, involved);
    if (first == monomial.factors.end()) continue;
    Monomial rest = monomial;
    if (!(*first)->is_symbol() || std::erase_if(rest.factors, involved) > 1) return std::nullopt;
    stride = stride + to_size(rest);
  }
  return stride;
}

std::int64_t evaluate(const Size& size, std::span<const std::int64_t> parameters) {
  return add_up(size, [&](const Atom& atom) {
    if (!atom.is_symbol()) {
      return apply(atom.kind, evaluate(atom.left, parameters), evaluate(atom.right, parameters));
    }
    if (atom.kind == Atom::Kind::Counter || std::cmp_greater_equal(atom.id, parameters.size())) {
      fail(ErrorKind::Invalid, "no value was given for a symbol of {}", to_string(size));
    }
    return parameters[atom.id];
  });
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies<>());
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size());
  Size stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

std::string to_string(const Size& size) {
  std::string sum;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    std::string digits = std::to_string(coefficient);
    if (coefficient < 0) {
      sum += sum.empty() ? "-" : " - ";
      digits.erase(0, 1);
    } else if (!sum.empty()) {
      sum += " + ";
    }
    if (factors.empty()) {
      sum += digits;
    } else {
      sum += digits == "1" ? factors : digits + "*" + factors;
    }
  };
  for (const Monomial& monomial : size.monomials()) {
    append(monomial.coefficient, join(monomial.factors, show, "*"));
  }
  if (size.constant() != 0 || sum.empty()) append(size.constant(), "");
  return sum;
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape, [](const Size& size) { return to_string(size); }) + "]";
}

}  // namespace firesteel
