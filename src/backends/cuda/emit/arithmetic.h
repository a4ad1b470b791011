// The elementwise primitives on a device: the shared maths, but for what PTX does in one
// instruction and what a CPU leaves to its C library.
#pragma once

#include <span>
#include <string_view>

#include "backends/cuda/emit/ptx.h"
#include "ir/graph/primitive.h"

namespace firesteel::cuda {

Register compute(Primitive primitive, const Pack& operands, DType result);
// Lane by lane.
Pack compute_lanes(Primitive primitive, const std::vector<Pack>& operands, DType result);
// A step of a reduction or a scan.
Register combine(Primitive combiner, Register a, Register b);

// sin, cos or fmod, or their float32 forms, of the rare arguments that the shared maths pass on.
Register write_library_function(std::string_view name, std::span<const Register> arguments);

}  // namespace firesteel::cuda
