// The arithmetic of dynamic int8: a float32 product as one of bytes with scales.
#pragma once

#include <optional>

#include "ir/graph/products.h"

namespace firesteel::rewrite {

constexpr std::int64_t kBytesInAGroup = 64;

// Whether a matmul has so many outputs for each input as a language model's head.
bool is_like_a_vocabulary(const Size& depth, const Size& columns);

// The weights of a head are what was rounded * spread + share * centre.
struct Balance {
  Value spread;  // [..., depth, 1]
  Value centre;  // [..., depth, 1]
  Value share;   // [..., 1, columns]
};

// The right operand of a product, without broadcast.
struct RoundedWeights {
  Grouped groups;
  std::optional<Balance> balance;
};

// In groups along `axis`. Without a Dot::limit to keep, the result does not depend on `dot`.
RoundedWeights round_to_bytes(Value weights, int axis, bool balances, const Dot& dot = {});
// Rounds bytes a second time, if `dot` has a limit.
Grouped within_limit(const Grouped& bytes, int axis, const Dot& dot);

// `product` of `x`, which is rounded here, and the weights.
Value product_of_bytes(const Node& product, Value x, const RoundedWeights& weights, const Dot& dot);

// The float32 columns of a matrix with `depth` rows, as [positions' axes..., depth].
Value columns_of_bytes(const RoundedWeights& matrix, const Size& depth, Value positions);

}  // namespace firesteel::rewrite
