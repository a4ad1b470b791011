// Gives the operands of products the layouts that a target's kernels read best. A layout is a
// materialized copy with a view that undoes it, so the graph's meaning is unchanged, and the copies
// of frozen weights end up in the graph that runs once.
//
//   matmul(x, w)   ->   matmul(x, unpack(materialize(w as [panels, depth, panel width])))
//
// Products too thin for a register tile become reductions.
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/ops.h"

namespace firesteel::rewrite {

Graph pack_weights(const Graph& graph, const CostModel& costs);

// Makes the convolution's padding part of its image, unless the padding may be negative.
Value pad_image(Value image, const Shape& filters, Node& convolution);

// [..., depth, columns] as those are packed: [matrices, panels, depth, width].
Value panels_of(Value matrices, int width);

}  // namespace firesteel::rewrite
