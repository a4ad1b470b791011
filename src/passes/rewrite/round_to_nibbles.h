// The arithmetic of int4: a float32 matmul as one of bytes by numbers of four bits, with scales.
#pragma once

#include "ir/graph/products.h"

namespace firesteel::rewrite {

// The right operand of a matmul, without broadcast, in groups along `axis`.
Grouped round_to_nibbles(Value weights, int axis);

// `product` of `x`, which is rounded here, and the weights.
Value product_of_nibbles(const Node& product, Value x, const Grouped& weights, const Dot& dot);

}  // namespace firesteel::rewrite
