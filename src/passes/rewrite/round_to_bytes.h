// The arithmetic of dynamic int8: a float32 product as one of bytes with scales.
#pragma once

#include "ir/graph/dot.h"
#include "ir/graph/ops.h"

namespace firesteel::rewrite {

constexpr std::int64_t kBytesInAGroup = 64;

// Whether a matmul has so many outputs for each input as a language model's head.
bool is_like_a_vocabulary(const Size& depth, const Size& columns);

// `product` of these operands, which are rounded. The weights are on the right, without broadcast.
Value product_of_bytes(const Node& product, Value x, Value weights, const Dot& dot);

}  // namespace firesteel::rewrite
