// A routine's kernel hands its tasks on to a function of src/routines.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

struct RoutineSchedule {
  static constexpr std::string_view kStrategy = "routine";

  void for_each_setting(const auto& /*visit*/) {}
};

inline std::vector<RoutineSchedule> neighbours(const Problem& /*problem*/,
                                               const RoutineSchedule& /*schedule*/) {
  return {};
}
Workload emit(Emitter& emitter, const Problem& problem, const RoutineSchedule& schedule);

}  // namespace firesteel::cpu
