// Symbolic integers, for sizes, strides and index arithmetic alike.
//
// A Size is kept in one canonical form: a constant plus a sum of products of atoms, an atom being a
// symbol, a floor division, a minimum or a maximum. x % d is x - d * (x / d), so that an index that
// is split and put together again cancels by itself.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace firesteel {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

// Inclusive bounds. The ends of int64 stand for "unbounded".
struct Range {
  std::int64_t low = std::numeric_limits<std::int64_t>::min();
  std::int64_t high = std::numeric_limits<std::int64_t>::max();
};

struct Monomial {
  std::int64_t coefficient;
  std::vector<AtomRef> factors;  // Sorted, and never empty.
};

class Size {
 public:
  Size(std::int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Size(AtomRef atom);
  // Sorts the monomials and adds up like ones.
  Size(std::int64_t constant, std::vector<Monomial> monomials);

  // The `index`th number that the caller passes with each run. `hint` is a typical value: it may
  // choose a schedule, never a result.
  static Size parameter(int index, Range range, std::int64_t hint);
  // The `index`th number that a run finds for itself: a size from data, or the round of a loop.
  static Size found(int index, Range range, std::int64_t hint) {
    return parameter(kFirstFound + index, range, hint);
  }
  static constexpr int kFirstFound = 1 << 24;
  // A loop counter in [0, extent). Counters are told apart by `id` alone.
  static Size counter(int id, const Size& extent);

  bool is_constant() const { return monomials_ == nullptr; }
  // The constant part, which is the whole value if is_constant().
  std::int64_t constant() const { return constant_; }
  std::span<const Monomial> monomials() const;
  // The atom, if this is exactly one.
  const Atom* as_atom() const;

  Range range() const;
  std::int64_t hint() const;
  // A number that is known to divide this; 0 for zero.
  std::int64_t known_divisor() const;
  std::uint64_t hash() const;

  // Equality of form. Unequal forms may still have equal values: see provably_different.
  friend bool operator==(const Size& a, const Size& b);

 private:
  std::int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Monomial>> monomials_;
};

struct Atom {
  enum class Kind : std::uint8_t {
    Parameter,
    Counter,
    FloorDivide,
    Minimum,
    Maximum,
    // Arithmetic on doubles: see ir/size/real.h.
    ToReal,
    RealAdd,
    RealMultiply,
    RealDivide,
    RealRoot,
    RealFloor,
    RealCeil,
  };
  Kind kind;
  int id = 0;  // Of a parameter or counter.
  Size left;   // First operand, or a counter's extent.
  Size right;
  Range range;
  std::int64_t hint = 0;
  std::uint64_t hash = 0;
  // Bit id % 64 is set for each counter inside, which makes most searches instant.
  std::uint64_t counters = 0;

  bool is_symbol() const { return kind <= Kind::Counter; }
};

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator-(const Size& a);
Size operator*(const Size& a, const Size& b);
// Division rounds down and the remainder takes the divisor's sign, as in Python. x / 0 is 0.
Size operator/(const Size& a, const Size& b);
Size operator%(const Size& a, const Size& b);
Size ceil_divide(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);

// True only if it holds for every value of the symbols.
bool provably_nonnegative(const Size& size);
inline bool provably_at_most(const Size& a, const Size& b) { return provably_nonnegative(b - a); }
inline bool provably_less(const Size& a, const Size& b) { return provably_nonnegative(b - a - 1); }
inline bool provably_different(const Size& a, const Size& b) {
  return !(a == b) && (provably_less(a, b) || provably_less(b, a));
}

// Replaces the symbols for which `replace` gives a value, and simplifies again.
using Replacement = std::function<std::optional<Size>(const Atom& symbol)>;
Size substitute(const Size& size, const Replacement& replace);
Size substitute(const Size& size, const Size& counter, const Size& value);

// Calls `visit` for every atom, inner ones first.
void for_each_atom(const Size& size, const std::function<void(const Atom&)>& visit);
bool has_counters(const Size& size);
// Whether it depends on a parameter whose id is at least `first`.
bool is_found(const Size& size, int first = Size::kFirstFound);
bool depends_on(const Size& size, const Size& counter);
// s such that size = s * counter + (something without the counter), if there is one.
std::optional<Size> stride_along(const Size& size, const Size& counter);

// `size` must hold no counter.
std::int64_t evaluate(const Size& size, std::span<const std::int64_t> parameters);

using Shape = std::vector<Size>;
Size product(std::span<const Size> sizes);
Shape contiguous_strides(const Shape& shape);

// Parameters print as s0, s1, ..., found ones as u0, u1, ... and counters as i0, i1, ...
std::string to_string(const Size& size);
std::string to_string(const Shape& shape);

}  // namespace firesteel
