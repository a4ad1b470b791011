// Makes a kernel of each write in a graph's layout plan. Nothing is fused yet: a kernel has one
// store at most, in whose term the values without a place in memory are inlined.
//
//   copy %3 to output0[32, 1]   ->   parallel i < 8, j < 32: b1[32 i + j] = tanh(b0[32 i + j])
#pragma once

#include "backends/cost_model.h"
#include "ir/graph/graph.h"
#include "ir/loop/kernel.h"
#include "ir/loop/layout_plan.h"

namespace firesteel::loop {

Program lower(const Graph& graph, const LayoutPlan& layouts, const CostModel& costs);

}  // namespace firesteel::loop
