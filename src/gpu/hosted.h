// A model on a GPU for callers whose tensors are in the host's memory, such as the command.
#pragma once

#include "gpu/gpu.h"
#include "runtime/executable/executable.h"

namespace firesteel::gpu {

// Puts the weights on the GPU and prepares them there. Gives code for a runtime::Model of the same
// signature, each call of which copies the inputs and the state to the GPU, and what the model has
// written back. Calls take turns.
runtime::Code hosted(const runtime::Signature& signature, runtime::Code code,
                     const runtime::ReadWeight& read_weight, Gpu& gpu);

}  // namespace firesteel::gpu
