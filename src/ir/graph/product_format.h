// The numbers that a matmul or a convolution multiplies.
//
// The operands' dtypes are those of its factors, and the result's is that of its sums. In a narrow
// product they differ: bfloat16 is summed in float32, and bytes or int16 exactly, in int32.
//
// With groups, the summed axis (of a convolution: the channels) is cut into groups of equal length,
// and each operand has a scale for each group. The result is the float32 sum over the groups of
//
//   left_scale * right_scale * sum((left - left_zero) * (right - right_zero))
//
// The operands are then left, right, left_scales and right_scales. One side may have a zero point.
// A fifth operand, the sums of the other side's groups, then takes it out of the inner sum.
//
// A matmul's right numbers may be nibbles, two to a uint8: the first half of a group in the low
// four bits of its bytes, and the second half in the high four.
//
// A paired matmul is a plain one of float32, with four more operands by which a back end may save
// a third of the multiplications. passes/rewrite/pair_products.h says how. They are the pair sums
// of the left rows and of the right columns, the rows' spreads, and the spreads that the columns
// need.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/dtype.h"

namespace firesteel {

constexpr DType kDtypeOfRightScales = DType::BFloat16;
constexpr DType kDtypeOfGroupSums = DType::Int16;

// In each whole period of so many terms, a paired product takes terms 0 and 1 as a pair, and 3 and
// 4 as a pair of the opposite sign.
constexpr int kPairingPeriod = 6;

struct ProductFormat {
  int group = 0;  // 0 if there are no scales.
  int left_zero = 0;
  int right_zero = 0;
  bool has_nibbles = false;

  // These have no bearing on the result.
  std::string_view instruction;  // The back end's, for which a narrow product was prepared.
  int dot_length = 1;            // The summed axis is a multiple of it.
  int wanted_bits = 0;           // Of weights that stay floats until the back end is known.
  bool is_paired = false;

  bool is_narrow() const { return dot_length > 1; }
  int right_numbers_in_an_element() const { return has_nibbles ? 2 : 1; }
  bool has_group_sums() const { return left_zero != 0 || right_zero != 0; }
  int operand_count() const {
    return is_paired ? 6 : 2 + (group > 0 ? 2 : 0) + (has_group_sums() ? 1 : 0);
  }
  // 0 if that operand belongs to the left numbers, and 1 if to the right.
  int side_of(int operand) const { return operand == 4 && left_zero != 0 ? 1 : operand % 2; }
  bool operator==(const ProductFormat&) const = default;
};

// Tells any two formats apart. Empty for the default one.
std::string to_string(const ProductFormat& format);

}  // namespace firesteel
