#include <array>

#include "routines/routine.h"

namespace firesteel::routines {

// Each has a file of its own, so that a built library gets only those that it calls.
extern "C" {
std::int32_t firesteel_routine_suppress_overlaps(const RoutineCall* call) noexcept;
}

std::span<const Routine> vision_routines() {
  static constexpr std::array kRoutines = {
      Routine{"suppress_overlaps", firesteel_routine_suppress_overlaps},
  };
  return kRoutines;
}

}  // namespace firesteel::routines
