// The steps of a plan that are no kernels.
#pragma once

#include "compiler/place_buffers.h"

namespace firesteel {

// Fills in the steps for the program's control kernels. The plan has a step for each kernel.
void add_control_steps(const loop::Program& program, BufferPlaces& places, FormulaWriter& formulas,
                       runtime::Plan& plan);

}  // namespace firesteel
