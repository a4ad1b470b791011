// The gradient rules of branches and loops. Both compute their subgraphs again, so a loop keeps
// only what each round carried in.
#pragma once

#include "passes/autodiff/rules.h"

namespace firesteel::autodiff {

void branch_rule(const Step& step, Upstreams upstreams);
void loop_rule(const Step& step, Upstreams upstreams);

}  // namespace firesteel::autodiff
