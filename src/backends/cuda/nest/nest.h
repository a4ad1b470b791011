// Maps, reductions, scans and scatters. A team of threads takes each iteration of the kernel's
// loops, and shares out its passes. For a map the team is one thread.
#pragma once

#include <vector>

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

struct NestSchedule {
  int threads = 0;  // Of a block.
  int team = 1;
  // Whether neighbouring threads, and a thread's lanes, follow the passes' last loops rather than
  // the kernel's.
  bool along_rows = false;
  int lanes = 1;
  // How many packs a thread has under way at once: of each pass, or of a map's loops.
  int unroll = 1;
  // If `tile` is above 1, that many neighbouring threads follow this loop instead of the last.
  int tiled_loop = 0;
  int tile = 0;
  bool is_atomic = false;  // Iterations may update the same place.

  Schedule describe() const;
  static NestSchedule from(const Schedule& schedule);
};

NestSchedule choose_nest(const Problem& problem);
std::vector<NestSchedule> neighbours(const Problem& problem, const NestSchedule& schedule);
// As CostModel::pieces_of_reduction.
std::int64_t pieces_of_reduction(const loop::Kernel& reduction, const Device& device);

void emit_nest(Step& step, const Problem& problem, const NestSchedule& schedule);

bool is_map(const loop::Kernel& kernel);

}  // namespace firesteel::cuda
