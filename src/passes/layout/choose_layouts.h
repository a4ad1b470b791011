// Gives each stored value a buffer and strides. A value is laid out like the largest one that it is
// computed from, so that both are walked in step, unless the back end wants it otherwise. An
// operand that a product cannot read where it lies is copied, and a write goes in place if it can.
//
// Softmax, log-softmax and normalize must have been expanded.
#pragma once

#include <vector>

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "ir/loop/layout_plan.h"

namespace firesteel::loop {

LayoutPlan choose_layouts(const Graph& graph, const CostModel& costs);

// For each output, strides without gaps in the order in which it is computed. With these it is
// written straight to its place.
std::vector<Shape> natural_output_strides(const Graph& graph, const CostModel& costs);

}  // namespace firesteel::loop
