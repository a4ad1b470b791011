#pragma once

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/generate.h"

namespace firesteel::cpu {

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& attention);
Workload emit_gradient(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& form,
                       const loop::Attention::Gradient& gradient);

}  // namespace firesteel::cpu
