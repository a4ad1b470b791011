// Products and convolutions in tiles. A block's operands pass through shared memory, and so do its
// sums, from which the epilogue runs as a map does.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

struct TileSchedule {
  int rows;
  int columns;
  int depth;
  int stages;
  int splits;  // Of the sum. With more than one, a second grid adds them up and runs the epilogue.

  Schedule describe() const;
  static TileSchedule from(const Schedule& schedule);
};

// None for a product that is too thin, and better run as a reduction.
std::optional<TileSchedule> choose_tiles(const Problem& problem);
std::vector<TileSchedule> neighbours(const Problem& problem, const TileSchedule& schedule);
void emit_tiles(Step& step, const Problem& problem, const TileSchedule& schedule);

}  // namespace firesteel::cuda
