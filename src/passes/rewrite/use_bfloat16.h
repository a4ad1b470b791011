// Gives float32 products to a back end's instruction for bfloat16. The sums stay float32.
//
//   matmul(float(x), float(w))   ->   matmul(x, w)                     for bfloat16 x and w
//   matmul(x, w)                 ->   matmul(bfloat16(x), bfloat16(w))   if it may round
#pragma once

#include <optional>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// Without an instruction, only the frozen weights of matrices are rounded, which halves the memory
// that they take.
Graph use_bfloat16(const Graph& graph, const std::optional<Dot>& dot, bool may_round);

// The 16-bit floats that `x` widens, if it does, in the same view.
std::optional<Value> before_widening(Value x);

}  // namespace firesteel::rewrite
