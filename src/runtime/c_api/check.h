// A small product, which checks a machine's dot instruction against plain arithmetic.
#pragma once

#include <cstdint>

#include "runtime/executable/executable.h"

namespace firesteel::runtime {

struct Check {
  // These leave a part of a tile empty on each side.
  static constexpr std::int64_t kRows = 42;
  static constexpr std::int64_t kColumns = 47;

  DType left;
  DType right;
  std::int64_t depth;
  std::int64_t groups;  // 1 if there are no scales.
  int left_zero;
  int right_bound;  // The right numbers lie in [-bound, bound).
  // Its inputs are the left numbers, the right ones, and the scales of each in float32. Those of
  // the right side are frozen. Its output is the product in float32.
  Code code;
};

bool passes(const Check& check);

}  // namespace firesteel::runtime
