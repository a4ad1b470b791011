// What rewrites ask a back end about narrow products, and its answer.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.h"

namespace firesteel {

// What a rewrite has to multiply.
enum class Factors : std::uint8_t {
  BFloat16,
  Int16,
  AnyBytes,     // The instruction may take them widened.
  ChosenBytes,  // The rewrite rounds them itself, and can keep to a limit.
  Nibbles,      // Signed bytes by unsigned numbers of four bits.
};

// What the best instruction for those asks of the operands.
struct Dot {
  std::string_view name;
  DType left;
  DType right;
  int length;       // How many neighbours along the summed axis it takes at once.
  double cost = 1;  // Of one number, in multiply-adds of float32.
  // If it is not 0: two neighbours on the right, and the two that lie `length` further on, are
  // multiplied together. The positive ones among them must add up to this at most, and so must the
  // negative ones.
  int limit = 0;
};

}  // namespace firesteel
