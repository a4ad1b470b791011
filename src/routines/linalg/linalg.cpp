#include "routines/routine.h"

namespace firesteel::routines {

std::span<const Routine> linalg_routines() { return {}; }

}  // namespace firesteel::routines
