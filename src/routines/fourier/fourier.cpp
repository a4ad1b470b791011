#include "routines/routine.h"

namespace firesteel::routines {

std::span<const Routine> fourier_routines() { return {}; }

}  // namespace firesteel::routines
