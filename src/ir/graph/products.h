// What matmuls and convolutions have in common. product_format.h says what narrow ones mean.
#pragma once

#include <array>

#include "ir/graph/dot.h"
#include "ir/graph/ops.h"

namespace firesteel {

// The axes that a product sums along, of its left and its right operand.
std::array<int, 2> summed_axes(const Node& product);
// Of a convolution. A matmul has one.
std::int64_t groups_of(const Node& product);

// `product` on these operands, for this instruction. Zeros make the summed axis a multiple of its
// length.
Value narrow_product(Node product, Value left, Value right, const Dot& dot);

// One operand of a product in groups.
struct Grouped {
  Value numbers;
  Value scales;
  int zero = 0;
};
// The right numbers are nibbles if there are half as many of them.
Value grouped_product(Node product, Grouped left, Grouped right, const Dot& dot);

}  // namespace firesteel
