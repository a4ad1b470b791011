// The enclosure of each primitive, given those of its operands.
#pragma once

#include <vector>

#include "passes/bounds/taylor_bounds.h"

namespace firesteel::bounds {

// Adds the nodes for the coefficients of the output to `copy`, which starts with those of the
// simplified `function`. The ends of the trust region are vectors.
std::vector<Interval> enclose_output(const Graph& function, Graph& copy, const Request& request,
                                     Interval trust_region);

// Throws the error for a node that has no rule.
[[noreturn]] void refuse(const Graph& function, const Node& node);

}  // namespace firesteel::bounds
