#pragma once

#include <string>

#include "ir/graph/graph.h"

namespace firesteel {

// One line for each parameter, node and root. Graphs with equal text compute the same, so the text
// can key a cache; the hints of parameters, which choose schedules, are in it too.
//
//   s0 in [2, inf] hint 8
//   %0 = input() float32[s0, 4] position=0 strides=[4, 1]
//   %1 = reduce(%0) float32[s0, 1] axes=[1] combiner=add
//   output %1 strides=[1, 1]
std::string to_string(const Graph& graph, bool with_sources = false);

}  // namespace firesteel
