// A store to a line that another core has read must wait until that core lets go, and stores wait
// in turn. So a kernel asks for the lines of its results ahead of time.
#pragma once

#include <span>

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

// Prefetches what the passes will write in the current strip of `column`, and what they read beside
// it, once `row` has moved on by `distance`.
void prefetch_ahead(Emitter& emitter, std::span<const loop::Pass> passes, const Size& column,
                    const Size& row, vector_ir::Register distance);

}  // namespace firesteel::cpu
