// Elements that lie only a little apart, such as a filter's taps, come sooner by whole vectors and
// shuffles than by a gather.
#pragma once

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

// Missing if a gather is better. It reads nothing before the first element or after the last.
vector_ir::Register load_apart(vector_ir::Register address, const Size& stride, int lanes,
                               const Target& target);

}  // namespace firesteel::cpu
