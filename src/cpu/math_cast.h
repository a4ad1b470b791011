// Private to the vector maths.
#pragma once

#include "code/builder.h"
#include "target/target.h"

namespace firesteel::cpu::elementary {

// What `convert` in base/number.h does, between any two dtypes.
code::Register cast(code::Register x, DType dtype, const Target& target);

}  // namespace firesteel::cpu::elementary
