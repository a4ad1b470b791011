// Sorting is left to the runtime, a row at a time.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

struct SortSchedule {
  static constexpr std::string_view kStrategy = "sort";

  TaskShape task;

  void for_each_setting(const auto& visit) { visit("task", task); }
};

SortSchedule choose_sort(const Problem& problem);
std::vector<SortSchedule> neighbours(const Problem& problem, const SortSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const SortSchedule& schedule);

}  // namespace firesteel::cpu
