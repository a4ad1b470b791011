#include "ir/size/real.h"

#include <bit>
#include <cmath>

#include "ir/size/atom.h"
#include "support/real_bits.h"
#include "support/text.h"

namespace firesteel {

std::int64_t apply_real(Atom::Kind kind, std::int64_t left, std::int64_t right) {
  const auto result = take_real_step(real_step_of(kind), left, right);
  if (!result) fail(ErrorKind::Unsupported, "a size does not fit in 64 bits");
  return *result;
}

// Doubles that are not negative are ordered as their bits are, and every step is monotonic there.
Range range_of_real(Atom::Kind kind, Range left, Range right) {
  constexpr Range kUnbounded;
  if (left.low < 0 || right.low < 0) return kUnbounded;
  const bool divides = kind == Atom::Kind::RealDivide;
  const auto bound = [&](std::int64_t a, std::int64_t b, std::int64_t unknown) {
    if (a == kUnbounded.high || b == kUnbounded.high || (divides && b == 0)) return unknown;
    const std::int64_t result = take_real_step(real_step_of(kind), a, b).value_or(-1);
    return result < 0 ? unknown : result;
  };
  return {bound(left.low, divides ? right.high : right.low, 0),
          bound(left.high, divides ? right.low : right.high, kUnbounded.high)};
}

Size combine_real(Atom::Kind kind, const Size& left, const Size& right) {
  if (left.is_constant() && right.is_constant()) {
    return apply_real(kind, left.constant(), right.constant());
  }
  const bool commutes = kind == Atom::Kind::RealAdd || kind == Atom::Kind::RealMultiply;
  return commutes && right.hash() < left.hash() ? make_atom(kind, right, left)
                                                : make_atom(kind, left, right);
}

std::string show_real(const Atom& atom) {
  const auto real = [](const Size& bits) {
    return bits.is_constant() ? text("{:#}", std::bit_cast<double>(bits.constant()))
                              : to_string(bits);
  };
  switch (atom.kind) {
    case Atom::Kind::ToReal: return text("float({})", to_string(atom.left));
    case Atom::Kind::RealAdd: return text("({} + {})", real(atom.left), real(atom.right));
    case Atom::Kind::RealMultiply: return text("({}*{})", real(atom.left), real(atom.right));
    case Atom::Kind::RealDivide: return text("({}/{})", real(atom.left), real(atom.right));
    case Atom::Kind::RealRoot: return text("sqrt({})", real(atom.left));
    default:
      return text("{}({})", atom.kind == Atom::Kind::RealFloor ? "floor" : "ceil", real(atom.left));
  }
}

RealSize::RealSize(Atom::Kind kind, const Size& left, const Size& right)
    : bits_(combine_real(kind, left, right)) {}
RealSize::RealSize(const Size& integer) : RealSize(Atom::Kind::ToReal, integer) {}
RealSize::RealSize(double constant) : bits_(std::bit_cast<std::int64_t>(constant)) {}

RealSize operator+(const RealSize& a, const RealSize& b) {
  return {Atom::Kind::RealAdd, a.bits_, b.bits_};
}

RealSize operator*(const RealSize& a, const RealSize& b) {
  return {Atom::Kind::RealMultiply, a.bits_, b.bits_};
}

RealSize operator/(const RealSize& a, const RealSize& b) {
  return {Atom::Kind::RealDivide, a.bits_, b.bits_};
}

RealSize RealSize::square_root() const { return {Atom::Kind::RealRoot, bits_}; }

Size RealSize::floor() const { return combine_real(Atom::Kind::RealFloor, bits_, 0); }

Size RealSize::ceil() const { return combine_real(Atom::Kind::RealCeil, bits_, 0); }

Size RealSize::trunc() const {
  return bits_.range().low >= 0 ? floor() : max(floor(), 0) + min(ceil(), 0);
}

}  // namespace firesteel
