// Maps with operands that run across the last loop. Each task transposes a square block of every
// such operand into scratch memory, and maps from there.
#pragma once

#include <optional>

#include "backends/cpu/nest/nest.h"

namespace firesteel::cpu {

struct TransposedSchedule {
  static constexpr std::string_view kStrategy = "transposed";

  int vectors = 0;          // In a strip.
  int loops_apart = 0;      // From the last loop back to the one that those operands run along.
  std::int64_t height = 0;  // Of a block, in whole vectors.
  std::int64_t width = 0;   // In whole strips.
  bool prefetches = false;  // The next block.

  void for_each_setting(const auto& visit) {
    visit("vectors", vectors);
    visit("loops_apart", loops_apart);
    visit("height", height);
    visit("width", width);
    visit("prefetches", prefetches);
  }
};

// Nothing if the kernel is not of this kind. `plain` is what it would have otherwise.
std::optional<TransposedSchedule> choose_transposed(const Problem& problem,
                                                    const ColumnsSchedule& plain);
std::vector<TransposedSchedule> neighbours(const Problem& problem,
                                           const TransposedSchedule& schedule);
// If it `runs_once`, the code is a fraction of the size and a little slower.
Workload emit(Emitter& emitter, const Problem& problem, const TransposedSchedule& schedule,
              bool runs_once = false);

}  // namespace firesteel::cpu
