// Kinks and jumps. The piece that holds at the centre gives the series, and what another piece adds
// goes into the last coefficient: x must move some way to reach it, so z^degree can pay for it.
#pragma once

#include <cstdint>

#include "passes/bounds/enclosure.h"

namespace firesteel::bounds {

// What to give where pieces with different series meet at the centre itself.
enum class AtKinks : std::uint8_t {
  InfiniteRemainder,  // No Taylor polynomial has a finite one.
  WideCoefficients,   // Each holds those of both pieces.
};

// A truth that depends on x.
struct Condition {
  // The 1 or 0 that it has at the centre is coefficient 0, which is [0, 1] if that is in doubt.
  // Otherwise, for each k on its own, coefficient k times z^k holds 1 wherever the truth is not the
  // centre's, and 0 always. The range does the same for k = 0.
  Enclosure flips;
};

// `truth` has the leading axis.
Condition constant_condition(Value truth, int degree);
// Where `is_unknown`, it may be either at any x.
Condition doubted_if(Value is_unknown, Condition x);
Condition operator~(Condition x);
Condition operator&(const Condition& a, const Condition& b);
inline Condition operator|(const Condition& a, const Condition& b) { return ~(~a & ~b); }

class Pieces {
 public:
  Pieces(const TrustRegion& region, AtKinks at_kinks) : region_(region), at_kinks_(at_kinks) {}

  Condition less(const Enclosure& a, const Enclosure& b) const;
  Enclosure select(const Condition& condition, const Enclosure& a, const Enclosure& b) const;
  Enclosure maximum(const Enclosure& a, const Enclosure& b) const;

 private:
  // For a value that is one or the other at each x.
  Enclosure either(const Enclosure& a, const Enclosure& b) const;

  TrustRegion region_;
  AtKinks at_kinks_;
};

}  // namespace firesteel::bounds
