// Cuts a joint graph into its two passes.
#pragma once

#include "passes/autodiff/choose_saved.h"
#include "passes/autodiff/differentiate.h"

namespace firesteel::autodiff {

// Fills in all but Gradients::inputs. Saved values keep the layouts that they are computed in, and
// what the backward pass computes again comes just before its first use there.
Passes partition(const Joint& joint, const CostModel& costs);

}  // namespace firesteel::autodiff
