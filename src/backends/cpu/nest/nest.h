// Nests. The lanes follow whichever loop is contiguous: the kernel's last, or each pass's. Cheap
// work gets strips of several vectors, which hide latency and the loop's own cost.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backends/cpu/emit/loops.h"

namespace firesteel::cpu {

// The lanes follow the last loop of each pass.
struct RowsSchedule {
  static constexpr std::string_view kStrategy = "rows";

  std::vector<std::int64_t> vectors;  // In a strip, for each pass.
  TaskShape task;

  void for_each_setting(const auto& visit) {
    visit("vectors", vectors);
    visit("task", task);
  }
};

RowsSchedule choose_rows(const Problem& problem);
std::vector<RowsSchedule> neighbours(const Problem& problem, const RowsSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const RowsSchedule& schedule);

// The lanes follow the kernel's last loop. It serves any nest that is not along rows.
struct ColumnsSchedule {
  static constexpr std::string_view kStrategy = "columns";

  int lanes = 0;    // 1 if the work is not vectorised.
  int vectors = 0;  // In a strip.
  TaskShape task;

  Cover cover() const { return {lanes, vectors * lanes}; }
  void for_each_setting(const auto& visit) {
    visit("lanes", lanes);
    visit("vectors", vectors);
    visit("task", task);
  }
};

ColumnsSchedule choose_columns(const Problem& problem);
std::vector<ColumnsSchedule> neighbours(const Problem& problem, const ColumnsSchedule& schedule);
Workload emit(Emitter& emitter, const Problem& problem, const ColumnsSchedule& schedule);

// For the schedules that improve on that one: its work, and its loops within a task.
Size work_along_columns(const loop::Kernel& kernel, int lanes);
void emit_strips(Emitter& emitter, const loop::Kernel& kernel, std::span<const Span> spans,
                 Cover cover);

}  // namespace firesteel::cpu
