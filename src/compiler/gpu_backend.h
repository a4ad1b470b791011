// The back end for NVIDIA's GPUs, as front ends ask for it.
#pragma once

#include "compiler/options.h"

namespace firesteel {

namespace gpu {
class Gpu;
}

// `options` for a GPU of this machine. The plans run in a gpu::Launcher. If `is_deterministic`, no
// sum is made of atomic additions. Throws if the GPU is too old.
Options for_gpu(Options options, const gpu::Gpu& gpu, bool is_deterministic);

// For a typical GPU of a compute capability, such as 90, without NVIDIA's libraries. It needs no
// driver.
Options for_capability(Options options, int capability);

bool is_for_gpu(const Backend& backend);
// Null unless the back end came from `for_gpu`.
const gpu::Gpu* gpu_of(const Backend& backend);

}  // namespace firesteel
