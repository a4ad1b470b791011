// Attention and its gradient, in one of two ways.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

// Flash attention. A block keeps some queries in shared memory, and streams the
// keys and values past them with a running maximum and sum. The gradient takes two grids: one for
// the queries, which also finds each row's statistics, and one with the roles exchanged. Neither
// adds atomically.
struct FlashSchedule {
  int kept;
  int streamed;

  Schedule describe() const;
  static FlashSchedule from(const Schedule& schedule);
};

// The best comes first. There is none for float64, or heads that are very large or of symbolic
// size.
std::vector<FlashSchedule> flash_schedules(const Problem& problem);
void emit_flash(Step& step, const Problem& problem, const FlashSchedule& schedule);

// With so few, the keys must be shared out too, or most of the device idles.
bool has_few_queries(const Problem& problem);
// Products and a softmax that compute the same, through scores in the step's scratch memory.
std::vector<loop::Kernel> write_out_attention(Step& step, const loop::Kernel& kernel);

}  // namespace firesteel::cuda
