// Removes dead and repeated work, folds constants, merges views and moves broadcasts towards the
// results. Every rule is exact under IEEE arithmetic.
//
//   exp(broadcast(permute(permute(x)))) / 4   ->   broadcast(exp(x) * 0.25)
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph simplify(const Graph& graph);

}  // namespace firesteel::rewrite
