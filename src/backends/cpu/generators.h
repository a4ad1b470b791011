// One generator for each form of kernel, each in the file of its name.
#pragma once

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/generate.h"

namespace firesteel::cpu {

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Nest& nest);
Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Product& product);
Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& attention);
Workload emit_gradient(Emitter& emitter, const loop::Kernel& kernel, const loop::Attention& form,
                       const loop::Attention::Gradient& gradient);
Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Sort& sort);

}  // namespace firesteel::cpu
