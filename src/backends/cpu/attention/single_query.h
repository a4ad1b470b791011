#pragma once

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/generate.h"

namespace firesteel::cpu {

// Attention with a task for each query, for too few queries to fill the lanes.
Workload emit_single_queries(Emitter& emitter, const loop::Kernel& kernel,
                             const loop::Attention& form);

}  // namespace firesteel::cpu
