// Maps whose last loop is too short for a vector, such as over the channels of a pixel. The lanes
// follow the loop before it, and the few vectors are interleaved as they are stored.
#pragma once

#include <optional>

#include "backends/cpu/nest/nest.h"

namespace firesteel::cpu {

struct InterleavedSchedule {
  static constexpr std::string_view kStrategy = "interleaved";

  TaskShape task;  // Along all loops but the last.

  void for_each_setting(const auto& visit) { visit("task", task); }
};

// Nothing if the kernel is not of this kind.
std::optional<InterleavedSchedule> choose_interleaved(const Problem& problem);
std::vector<InterleavedSchedule> neighbours(const Problem& problem,
                                            const InterleavedSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const InterleavedSchedule& schedule);

}  // namespace firesteel::cpu
