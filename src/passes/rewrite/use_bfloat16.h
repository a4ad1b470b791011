// Gives float32 products to a back end's instruction for bfloat16. The sums stay float32.
//
//   matmul(float(x), float(w))   ->   matmul(x, w)                     for bfloat16 x and w
//   matmul(x, w)                 ->   matmul(bfloat16(x), bfloat16(w))   if it may round
//   matmul(x, w)                 ->   matmul([xh, xl, xh], [wh, wh, wl])   in high and low halves
#pragma once

#include <optional>

#include "ir/graph/dot.h"
#include "ir/graph/ops.h"
#include "passes/rewrite/rounding.h"

namespace firesteel::rewrite {

// Without an instruction, Rounding::All leaves only the frozen weights of matrices to round, which
// halves the memory that they take.
Graph use_bfloat16(const Graph& graph, const std::optional<Dot>& dot, Rounding rounding);

// The 16-bit floats that `x` widens, if it does, in the same view.
std::optional<Value> before_widening(Value x);

}  // namespace firesteel::rewrite
