#include <array>

#include "routines/routine.h"

namespace firesteel::routines {

extern "C" {
std::int32_t firesteel_routine_ctc_losses(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_ctc_posteriors(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_incomplete_gamma(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_linear_recurrence(const RoutineCall* call) noexcept;
std::int32_t firesteel_routine_running_log_sum(const RoutineCall* call) noexcept;
}

std::span<const Routine> special_routines() {
  static constexpr std::array kRoutines = {
      Routine{"ctc_losses", firesteel_routine_ctc_losses},
      Routine{"ctc_posteriors", firesteel_routine_ctc_posteriors},
      Routine{"incomplete_gamma", firesteel_routine_incomplete_gamma},
      Routine{"linear_recurrence", firesteel_routine_linear_recurrence},
      Routine{"running_log_sum", firesteel_routine_running_log_sum},
  };
  return kRoutines;
}

}  // namespace firesteel::routines
