// The elementwise primitives as vector code, for every dtype and any number of lanes.
#pragma once

#include <span>

#include "backends/target/target.h"
#include "backends/vector_ir/builder.h"
#include "ir/graph/primitive.h"

namespace firesteel::math {

// Computes an elementwise primitive other than Check, as ir/graph/ops.h defines it. `result` is the
// dtype of the result. An operand may have one lane where others have more. It never traps,
// whatever the lanes hold: an integer division by zero gives some value, and the caller reports the
// fault.
vector_ir::Register compute(Primitive primitive, std::span<const vector_ir::Register> operands,
                            DType result, const Target& target);

// exp(x) for x that is at most 0 or NaN, as in a softmax; cheaper than the general one. Results
// below the smallest normal number may be 0, and exp(-infinity) is.
vector_ir::Register exp_of_nonpositive(vector_ir::Register x);
// The same for 2^x in float32, which takes three multiplications fewer.
vector_ir::Register exp2_of_nonpositive(vector_ir::Register x);

}  // namespace firesteel::math
