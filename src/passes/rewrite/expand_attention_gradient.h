// The gradient of attention as products, with the whole matrix of weights between them.
#pragma once

#include <optional>
#include <span>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// The softmax of an attention's scores. Its gradient is finite even for a query that sees nothing.
Value attention_weights(Value query, Value key, std::optional<Value> bias,
                        const Attributes& attributes);

// The value of an AttentionGradient node. It leaves a Softmax to be expanded.
Value expand_attention_gradient(std::span<const Value> operands, const Attributes& attributes);

}  // namespace firesteel::rewrite
