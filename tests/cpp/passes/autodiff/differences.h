// Holds gradients against finite differences of the evaluator, in float64.
#pragma once

#include <vector>

#include "harness/example.h"
#include "passes/autodiff/differentiate.h"

namespace firesteel::autodiff {

// Every float input and output.
Wanted all_floats(const Graph& graph);

// The gradient graph of an example, with random upstreams after the inputs that it reads.
struct Derivative {
  harness::Example example;
  std::vector<int> inputs;  // As Gradients::inputs.
};
Derivative derivative_of(const harness::Example& example);

// Checks the gradient of each input along a random direction, for each call. Returns false, with no
// failure, if some difference says nothing: a value is not finite, or a kink is in reach.
bool check_against_differences(const harness::Example& example);

// Runs both passes with the evaluator, and gives the gradients.
std::vector<Array> run_passes(const Passes& passes, const harness::Call& call,
                              const std::vector<Array>& upstreams);
// The passes give the outputs and updates of the graph and the gradients of gradient_graph.
void expect_passes_agree(const harness::Example& example);

}  // namespace firesteel::autodiff
