#include "passes/autodiff/routine_rules.h"

#include "support/text.h"

namespace firesteel::autodiff {

void routine_rule(const Step& step, Upstreams upstreams) {
  for (const auto rule : {fourier_rule, linalg_rule, special_rule, vision_rule}) {
    if (step.primitive == Primitive::Routine && rule(step, upstreams)) return;
  }
  fail(ErrorKind::Unsupported, "{} has no gradient",
       step.result.graph->sources[step.result.node().source]);
}

Value result_of(const Step& step, int position) {
  return add_node(*step.result.graph, Primitive::Result, {&step.result, 1},
                  step.result.node().results[position], ResultAttributes{position});
}

}  // namespace firesteel::autodiff
