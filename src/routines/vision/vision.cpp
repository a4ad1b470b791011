#include <array>

#include "routines/routine.h"

namespace firesteel::routines {

extern "C" {
std::int32_t firesteel_routine_find_region_maxima(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_pool_regions(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_spread_regions(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_suppress_overlaps(const RoutineCall* call) noexcept;
}

std::span<const Routine> vision_routines() {
  static constexpr std::array kRoutines = {
      Routine{"find_region_maxima", firesteel_routine_find_region_maxima},
      Routine{"pool_regions", firesteel_routine_pool_regions},
      Routine{"spread_regions", firesteel_routine_spread_regions},
      Routine{"suppress_overlaps", firesteel_routine_suppress_overlaps},
  };
  return kRoutines;
}

}  // namespace firesteel::routines
