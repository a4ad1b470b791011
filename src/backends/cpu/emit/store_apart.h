// Every second element, as the parts of complex numbers lie, is stored sooner by two masked vectors
// than by a scatter.
#pragma once

#include "backends/vector_ir/builder.h"

namespace firesteel::cpu {

// Lane i goes to address[2 * i]. The elements between are not touched. `mask` may be missing.
void store_alternately(vector_ir::Register address, vector_ir::Register value,
                       vector_ir::Register mask);

}  // namespace firesteel::cpu
