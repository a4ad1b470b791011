#include "routines/routine.h"

namespace firesteel::routines {

std::span<const Routine> selection_routines() { return {}; }

}  // namespace firesteel::routines
