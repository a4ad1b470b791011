// How a routine is defined. Its symbol is all that generated code refers to, so the linker leaves
// the others out of a built library.
//
//   std::int32_t reverse(const RoutineCall& call) { ... return 0; }
//   FIRESTEEL_ROUTINE(reverse, reverse)
//   constexpr std::array kRoutines = {Routine{"reverse", firesteel_routine_reverse}};
#pragma once

#include <new>
#include <span>
#include <string_view>

#include "support/routine_call.h"

// No exception can pass through generated code.
#define FIRESTEEL_ROUTINE(name, ...)                                                              \
  extern "C" std::int32_t firesteel_routine_##name(const firesteel::RoutineCall* call) noexcept { \
    try {                                                                                         \
      return __VA_ARGS__(*call);                                                                  \
    } catch (const std::bad_alloc&) {                                                             \
      return firesteel::kOutOfMemory;                                                             \
    }                                                                                             \
  }

namespace firesteel::routines {

struct Routine {
  std::string_view name;
  RoutineFunction function;
};

// One for each folder.
std::span<const Routine> attention_routines();
std::span<const Routine> fourier_routines();
std::span<const Routine> linalg_routines();
std::span<const Routine> pairing_routines();
std::span<const Routine> selection_routines();
std::span<const Routine> special_routines();
std::span<const Routine> vision_routines();

// Null if there is none of this name.
RoutineFunction find_routine(std::string_view name);

}  // namespace firesteel::routines
