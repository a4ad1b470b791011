#include "routines/routine.h"

namespace firesteel::routines {

std::span<const Routine> special_routines() { return {}; }

}  // namespace firesteel::routines
