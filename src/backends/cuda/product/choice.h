// Which products a library should run, if there is one.
#pragma once

#include "backends/cuda/device.h"
#include "ir/loop/kernel.h"

namespace firesteel::cuda {

// It does not depend on the epilogue.
bool prefers_library(const loop::Kernel& kernel, const Device& device);

}  // namespace firesteel::cuda
