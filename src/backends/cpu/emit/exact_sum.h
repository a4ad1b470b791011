// The rare path of a store whose value is only an estimate.
#pragma once

#include "backends/cpu/emit/emitter.h"

namespace firesteel::cpu {

// `estimate`, with the sum in the lanes where it is not finite.
vector_ir::Register finite_or_summed(Emitter& emitter, vector_ir::Register estimate,
                                     const loop::Store::ExactSum& sum);

}  // namespace firesteel::cpu
