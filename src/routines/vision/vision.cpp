#include "routines/routine.h"

namespace firesteel::routines {

std::span<const Routine> vision_routines() { return {}; }

}  // namespace firesteel::routines
