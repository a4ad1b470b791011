// Python's floats on their way to a size, as in int(0.7 * s0). Each step rounds as a double does,
// which no fraction imitates: 0.7 * 30 is 21, and 0.7 * 90 is just below 63.
//
// The atoms from Atom::Kind::ToReal on do this. Between ToReal and RealFloor or RealCeil, a Size
// holds the bits of a double. They never hold a counter.
#pragma once

#include "ir/size/size.h"

namespace firesteel {

class RealSize {
 public:
  explicit RealSize(const Size& integer);
  explicit RealSize(double constant);

  friend RealSize operator+(const RealSize& a, const RealSize& b);
  friend RealSize operator*(const RealSize& a, const RealSize& b);
  friend RealSize operator/(const RealSize& a, const RealSize& b);
  friend RealSize operator-(const RealSize& a) { return a * RealSize(-1.0); }
  RealSize square_root() const;

  // Evaluating these throws if the number is not finite or does not fit.
  Size floor() const;
  Size ceil() const;
  Size trunc() const;

  const Size& bits() const { return bits_; }

 private:
  RealSize(Atom::Kind kind, const Size& left, const Size& right = 0);

  Size bits_;
};

}  // namespace firesteel
