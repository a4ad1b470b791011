// The passes of a nest: assignments, reductions, scans and updates.
#pragma once

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

// The rounding error of a float32 sum grows with its length. A longer one is kept in float64.
inline constexpr std::int64_t kLongestFloatSum = 256;

// Roughly how many vector instructions one iteration takes.
int cost_of(const loop::Pass& pass);

// Runs the pass's loops in order, for each lane of the strip that is current.
void emit_in_order(Emitter& emitter, const loop::Pass& pass);
// Covers the pass's last loop with strips. It must only assign and reduce.
void emit_along_row(Emitter& emitter, const loop::Pass& pass, Cover cover);

}  // namespace firesteel::cpu
