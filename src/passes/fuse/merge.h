// Merges one kernel into another. The guest's counters are recovered from the offset at which it
// reads the host's result, so reshapes and permutations between them are no obstacle.
#pragma once

#include <optional>

#include "backends/cost_model.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

// `guest` is a nest with one store. The host changes only if there is no objection.
Objection merge(Kernel& host, const Kernel& guest, const Program& program, const CostModel& costs);

// The offset of the first element that one iteration of the kernel's loops stores.
Size row_start(const Pass& pass, const Store& store);
// How many elements it stores, if they are contiguous.
std::optional<Size> row_length(const Pass& pass, const Store& store);

}  // namespace firesteel::loop
