// The arithmetic of dynamic int8: a float32 product as one of bytes with scales.
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

constexpr std::int64_t kBytesInAGroup = 64;

// `product` of these operands, which are rounded. The weights are on the right, without broadcast.
Value product_of_bytes(const Node& product, Value x, Value weights, const Dot& dot);

}  // namespace firesteel::rewrite
