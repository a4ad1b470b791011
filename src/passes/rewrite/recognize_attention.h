// Turns attention that is written out into the primitive, whose scores never reach memory.
//
//   matmul(softmax(where(mask, -1e9, matmul(q, k) / 8 + bias)), v)  ->  attention(q, k^T, v, ...)
//
// The scale, the bias and the mask are each optional. A query that sees no key keeps the answer of
// the written form: NaN, or the mean of the values if the mask's filler is finite.
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph recognize_attention(const Graph& graph);

}  // namespace firesteel::rewrite
