// Maps whose last loop is too short for a vector, such as over the colours of a pixel. The lanes
// follow the loop before it, and the few vectors are interleaved as they are stored.
#pragma once

#include <optional>

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

// Returns the number of tasks, or nothing if the kernel is not of this kind.
std::optional<Size> emit_interleaved(Emitter& emitter, const loop::Kernel& kernel);

}  // namespace firesteel::cpu
