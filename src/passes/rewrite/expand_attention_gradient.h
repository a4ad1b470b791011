// The gradient of attention as products, with the whole matrix of weights between them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// The softmax of an attention's scores. Its gradient is finite even for a query that sees nothing.
Value attention_weights(Value query, Value key, std::optional<Value> bias,
                        const AttentionAttributes& attributes);

// The results of an AttentionGradient node. It leaves a Softmax to be expanded.
std::vector<Value> expand_attention_gradient(std::span<const Value> operands,
                                             const AttentionAttributes& attributes);

}  // namespace firesteel::rewrite
