// The elementwise primitives as vector code, for every dtype and any number of lanes.
#pragma once

#include <span>

#include "code/builder.h"
#include "graph/primitive.h"
#include "target/target.h"

namespace firesteel::cpu {

// Computes an elementwise primitive other than Check, as graph/ops.h defines it. `result` is the
// dtype of the result. An operand may have one lane where others have more. It never traps,
// whatever the lanes hold: an integer division by zero gives some value, and the caller reports the
// fault.
code::Register compute(Primitive primitive, std::span<const code::Register> operands, DType result,
                       const Target& target);

// exp(x) for x that is at most 0 or NaN, as in a softmax; cheaper than the general one. Results
// below the smallest normal number may be 0, and exp(-infinity) is.
code::Register exp_of_nonpositive(code::Register x);
// The same for 2^x in float32, which takes three multiplications fewer.
code::Register exp2_of_nonpositive(code::Register x);

}  // namespace firesteel::cpu
