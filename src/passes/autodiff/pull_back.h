// Reverse mode within a graph that is being built. The nodes that it adds are primitives like any
// other, so they can be differentiated in turn.
//
//   y = x * x;  pull_back({{y, g}}, {x})   ->   g * x + g * x
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::autodiff {

// A result and the gradient that arrives for it, of the same shape.
struct Seed {
  Value result;
  Value upstream;
};

// The gradient of `variable` goes on to what it is computed from only if the scalar `is_open`.
struct Gate {
  Value variable;
  Value is_open;
};

// The gradient of each variable, or nothing if no result depends on it. Gradients are linear in the
// upstreams. Those of 16-bit floats are summed in float32 and rounded once, at the end.
//
// Every path from a variable counts. The time taken grows with the nodes since the first variable.
std::vector<std::optional<Value>> pull_back(std::span<const Seed> seeds,
                                            std::span<const Value> variables,
                                            std::span<const Gate> gates = {});

// `x` as a node that nothing uses yet, so that only the uses that follow are differentiated.
inline Value as_variable(Value x) { return with_gradient_of(x, x); }

}  // namespace firesteel::autodiff
