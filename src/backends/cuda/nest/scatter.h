// Scatters whose updates may meet. As a nest, one thread makes those updates in order, which is
// slow where they are many. These give each update a thread.
#pragma once

#include <optional>

#include "backends/cuda/emit/step.h"

namespace firesteel::cuda {

// "atomic_sums" or "last_wins", if one of them pays.
std::optional<Schedule> choose_scatter(const Problem& problem);

void emit_atomic_sums(Step& step, const Problem& problem);
// Each update claims its place in a table, where the latest claim stays, and writes if it has won.
void emit_last_wins(Step& step, const Problem& problem);

}  // namespace firesteel::cuda
