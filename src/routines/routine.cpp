#include "routines/routine.h"

#include <algorithm>

namespace firesteel::routines {

RoutineFunction find_routine(std::string_view name) {
  for (const std::span<const Routine> family :
       {attention_routines(), fourier_routines(), linalg_routines(), pairing_routines(),
        selection_routines(), special_routines(), vision_routines()}) {
    const auto found = std::ranges::find(family, name, &Routine::name);
    if (found != family.end()) return found->function;
  }
  return nullptr;
}

}  // namespace firesteel::routines
