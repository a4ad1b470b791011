// Depthwise convolutions. With channels in the lanes, a plain reduction loads two vectors for each
// product. Here several neighbouring pixels are summed at once, and share their loads.
#pragma once

#include <optional>

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

// If the first pass of a nest along columns is such a sum, writes the whole kernel and returns the
// number of its tasks.
std::optional<Size> emit_stencil(Emitter& emitter, const loop::Kernel& kernel);

}  // namespace firesteel::cpu
