// An embedding that is tied to a product reads the product's packed weights, so the table itself
// need not be kept. Its rows lie apart there, which makes a lookup slower.
//
//   p = materialize(permute(reshape(w)));  gather(w, i, j)   ->   gather(p, i / 64, j, i % 64)
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph share_tables(const Graph& graph);

}  // namespace firesteel::rewrite
