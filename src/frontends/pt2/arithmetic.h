// Python's arithmetic on symbolic sizes, exactly.
#pragma once

#include <span>
#include <string_view>

#include "ir/size/size.h"

namespace firesteel::pt2 {

// An integer, a truth value (0 or 1), or a float on its way to one, as in int(1.5 * s0).
struct Fraction {
  Size numerator;
  Size denominator = 1;  // Never negative.
  // A float would have been rounded. Comparing it or taking its floor still gives the same result;
  // further arithmetic might not.
  bool is_rounded = false;

  // Throws unless the denominator is 1.
  const Size& integer() const;
};

// These throw Error(Unsupported) for what they cannot express, and past a limit on complexity.

Fraction fraction_of(double real);
// `operation` is named as in Python's module operator, or is min, max, ite, floor, ceil, trunc or
// float.
Fraction calculate(std::string_view operation, std::span<const Fraction> operands);

// Truth values.
Size is_at_most(const Size& a, const Size& b);
Size is_equal(const Size& a, const Size& b);

}  // namespace firesteel::pt2
