// The gradient rules of routines, a file for each folder of src/routines.
#pragma once

#include "passes/autodiff/rules.h"

namespace firesteel::autodiff {

// Throws for one that has none, and for a call out.
void routine_rule(const Step& step, Upstreams upstreams);

// A result of the step's node.
Value result_of(const Step& step, int position);

// Each says whether the routine is one of its own.
bool fourier_rule(const Step& step, Upstreams upstreams);
bool linalg_rule(const Step& step, Upstreams upstreams);
bool special_rule(const Step& step, Upstreams upstreams);
bool vision_rule(const Step& step, Upstreams upstreams);

}  // namespace firesteel::autodiff
