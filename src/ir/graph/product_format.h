// The numbers that a matmul or a convolution multiplies.
//
// The operands' dtypes are those of its factors, and the result's is that of its sums. In a narrow
// product they differ: bfloat16 is summed in float32, and bytes or int16 exactly, in int32.
//
// With groups, the summed axis (of a convolution: the channels) is cut into groups of equal length,
// and each operand has a scale for each group. The result is the float32 sum over the groups of
//
//   left_scale * right_scale * sum((left - left_zero) * right)
//
// The operands are then left, right, left_scales and right_scales. With a zero point there is a
// fifth, the sums of the right operand's groups, so that it can be taken out of the inner sum.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/dtype.h"

namespace firesteel {

constexpr DType kDtypeOfRightScales = DType::BFloat16;
constexpr DType kDtypeOfGroupSums = DType::Int16;

struct ProductFormat {
  int group = 0;  // 0 if there are no scales.
  int left_zero = 0;

  // These have no bearing on the result.
  std::string_view instruction;     // The back end's, for which a narrow product was prepared.
  int dot_length = 1;               // The summed axis is a multiple of it.
  bool wants_quantization = false;  // Still in floats, until the back end is known.

  bool is_narrow() const { return dot_length > 1; }
  int operand_count() const { return 2 + (group > 0 ? 2 : 0) + (left_zero != 0 ? 1 : 0); }
  bool operator==(const ProductFormat&) const = default;
};

// Tells any two formats apart. Empty for the default one.
std::string to_string(const ProductFormat& format);

// What a rewrite has to multiply.
enum class Factors : std::uint8_t {
  BFloat16,
  Int16,
  AnyBytes,     // The instruction may take them widened.
  ChosenBytes,  // The rewrite rounds them itself, and can keep to a limit.
};

// A back end's answer: what its best instruction for those asks of the operands.
struct Dot {
  std::string_view name;
  DType left;
  DType right;
  int length;  // How many neighbours along the summed axis it takes at once.
  // If it is not 0: two neighbours on the right, and the two that lie `length` further on, are
  // multiplied together. The positive ones among them must add up to this at most, and so must the
  // negative ones.
  int limit = 0;
};

}  // namespace firesteel
