// Private to the vector maths.
#pragma once

#include "backends/target/target.h"
#include "backends/vector_ir/builder.h"

namespace firesteel::math::elementary {

// What `convert` in support/number.h does, between any two dtypes.
vector_ir::Register cast(vector_ir::Register x, DType dtype, const Target& target);

}  // namespace firesteel::math::elementary
