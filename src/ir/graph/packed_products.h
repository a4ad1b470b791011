// Products of narrow integers. A matmul or convolution whose format has a `packing` takes int32
// operands whose words each hold several numbers of the summed axis (of a convolution: the
// channels), so that schedules move them about like any other element.
//
//   Pairs    Two int16 on each side. The result is the int32 sum of their products.
//   Quads    Four bytes on each side, those on the right signed. Likewise.
//   Blocks   A word with a scale, and then kQuadsInABlock quads. The result is the float32 sum,
//            over the blocks, of the integer sum times both scales.
//
// Unsigned and Signed name the bytes on the left.
//
// In a block, a left byte stands for a number from -127 to 127, and has kUnsignedZero added if it
// is unsigned. The left scale is a float32. The right one is the upper half of one, and its lower
// half holds minus the sum of the block's bytes, which undoes kUnsignedZero.
//
// Without dot instructions, four products are added up in 16 bits: those of the same half of quads
// 2i and 2i + 1. So that this never overflows, the positive ones among those four
// right bytes must add up to kLargestShare at most, and so must the negative ones.
#pragma once

#include <string_view>

#include "ir/graph/ops.h"

namespace firesteel {

constexpr int kQuadsInABlock = 16;
constexpr int kWordsInABlock = kQuadsInABlock + 1;
constexpr int kUnsignedZero = 128;
constexpr int kLargestShare = 128;

constexpr bool has_blocks(Packing packing) { return packing >= Packing::UnsignedBlocks; }
constexpr bool has_unsigned_left(Packing packing) {
  return packing == Packing::UnsignedQuads || packing == Packing::UnsignedBlocks;
}
constexpr int numbers_in_a_word(Packing packing) { return packing == Packing::Pairs ? 2 : 4; }
constexpr DType dtype_of_sums(Packing packing) {
  return has_blocks(packing) ? DType::Float32 : DType::Int32;
}
std::string_view name_of(Packing packing);

// The matmul or convolution `product`, on these packed operands instead of its own.
Value packed_product(Node product, Value left, Value right, Packing packing);

// The axes that a product sums along, of its left and its right operand.
std::array<int, 2> summed_axes(const Node& product);

// The low bits of the int32 `numbers`, `count` to a word, along `axis`, which is padded with zeros.
// Word i takes number i of each of `count` equal parts, so that packing needs no shuffles.
Value pack_words(Value numbers, int axis, int count);

}  // namespace firesteel
