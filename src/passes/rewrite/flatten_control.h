// Writes branches and loops out as a straight line.
//
//   loop of n rounds      ->   n copies of its body
//   branch(p, a, b)       ->   where(p, a, b), with the faults of the idle arm taken out
//
// A loop of very few rounds would not repay the packing of its weights. For a device that takes no
// control steps, so is every branch and every loop of constant length.
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph flatten_control(Graph graph, bool wherever_possible);

}  // namespace firesteel::rewrite
