// Attention that leaves out blocks of scores, and changes and masks the others by formulas.
#pragma once

#include <cstdint>
#include <span>

#include "ir/graph/ops.h"

namespace firesteel {

enum class BlockKind : std::int8_t {
  Hidden,
  Partial,  // The formulas say which of its scores count.
  Full,
};
inline constexpr DType kDtypeOfBlockKinds = DType::Int8;

// The operands of such an attention after the query, the key and the value.
inline constexpr int kKindsOperand = 3;
inline constexpr int kFirstCapturedOperand = 4;

// The inputs of the formulas are one scaled score, its int64 position on each axis, and then the
// captured operands. Only gathers read those, and no other node has axes. The outputs:
inline constexpr int kNewScore = 0;
inline constexpr int kIsVisible = 1;

// As `attention`, with leading axes that agree. `kinds` has the kind of each block of each head,
// and may be broadcast. Whether what is not finite in a hidden key or value reaches the result is
// left open, and so are the faults of the formulas at hidden scores. With `gives_log_total`, each
// row of the result ends with the logarithm of its softmax's denominator. It has no gradient.
Value block_attention(Value query, Value key, Value value, Value kinds,
                      std::span<const Value> captured, double scale, AttentionBlocks blocks);

// The shape of the kinds, for scores of this shape.
Shape shape_of_kinds(Shape scores, const AttentionBlocks& blocks);

// Those of an attention that has them, and otherwise null.
const AttentionBlocks* blocks_in(const Attributes& attributes);

}  // namespace firesteel
