// Turns attention that is written out into the primitive, whose scores never reach memory.
//
//   matmul(softmax(where(mask, -1e9, matmul(q, k) / 8 + bias)), v)  ->  attention(q, k^T, v, ...)
//
// The scale, the bias and the mask are each optional. Infinities and NaNs go where they go in the
// written form.
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph recognize_attention(const Graph& graph);

}  // namespace firesteel::rewrite
