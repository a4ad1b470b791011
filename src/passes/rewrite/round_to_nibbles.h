// The arithmetic of int4: a float32 matmul as one of bytes by numbers of four bits, with scales.
#pragma once

#include "ir/graph/dot.h"
#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// `product` of these operands, which are rounded. The weights are on the right, without broadcast.
Value product_of_nibbles(const Node& product, Value x, Value weights, const Dot& dot);

}  // namespace firesteel::rewrite
