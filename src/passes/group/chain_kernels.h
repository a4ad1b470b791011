// Computes producers inside their readers, as Halide's compute_at does. A run of kernels becomes a
// chain: its last kernel's rows are cut into bands, and each earlier one computes just the rows
// that a band needs, a halo included. What only the chain reads then stays in one thread's cache,
// and no barrier stands between the kernels.
#pragma once

#include "backends/cost_model.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

// Takes the runs and the numbers of bands that gain most by `costs`.
Program chain_kernels(Program program, const CostModel& costs);

}  // namespace firesteel::loop
