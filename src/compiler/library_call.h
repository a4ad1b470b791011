// Finds the kernels that cuBLASLt or cuDNN can compute whole:
//
//   r0 = sum(i2 < 64) b0[64*i0 + i2] * b1[64*i1 + i2]          a matrix product, with the
//   b3[128*i0 + i1] = add(r0, b2[i1])                    ->    strides of each operand
#pragma once

#include "backends/backend.h"

namespace firesteel {

// It has no routine unless the kernel is a product of one dtype, whose epilogue only rounds and,
// for matrices, adds. gpu/problems.h says what the arguments are.
LibraryCall library_call_for(const loop::Kernel& kernel);

}  // namespace firesteel
