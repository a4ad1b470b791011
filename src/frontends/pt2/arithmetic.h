// Python's arithmetic on symbolic sizes, exactly.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/size/real.h"
#include "ir/size/truth.h"

namespace firesteel::pt2 {

// An integer, a truth value (0 or 1), or a float on its way to one, as in int(1.5 * s0).
struct Fraction {
  Size numerator;
  Size denominator = 1;  // Never negative.
  // A float would have been rounded. Comparing it or taking its floor still gives the same result;
  // further arithmetic might not.
  bool is_rounded = false;
  // In place of all the above, for a float that is no such fraction.
  std::optional<RealSize> real;
  // Plus so many times 2^63: guards compare sums with the largest int64.
  int excess = 0;

  // Throws unless it is one.
  Size integer() const;
};

// These throw Error(Unsupported) for what they cannot express, and past a limit on complexity.

Fraction fraction_of(double real);
Fraction fraction_of(std::uint64_t integer);
// `operation` is named as in Python's module operator, or is min, max, ite, floor, ceil, trunc,
// sqrt or float.
Fraction calculate(std::string_view operation, std::span<const Fraction> operands);

}  // namespace firesteel::pt2
