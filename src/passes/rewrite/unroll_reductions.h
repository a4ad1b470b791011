// Writes out a reduction over a few elements of an outer product, such as the coordinates in a
// table of distances. Vectors then run along the points, and the table can fuse with its reader.
//
//   sum(k < 2) f(a[i, k], b[j, k])  ->  f(a0[i], b0[j]) + f(a1[i], b1[j]), with a0 = a[:, 0] stored
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph unroll_reductions(const Graph& graph);

}  // namespace firesteel::rewrite
