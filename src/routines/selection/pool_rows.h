#pragma once

#include "support/routine_call.h"

namespace firesteel::routines {

// The sums of an embedding bag. A task is one bag.
// Tensors: a float32 table as [rows, width], int64 indices, where each bag starts among them, a
// float32 factor for each index if there are any; the sums as [bags, width].
// Arguments: rows, width, the number of indices, that of starts, the row to leave out, whether
// there are factors.
// Indices and starts that are out of range add nothing: the caller has checks for them.
std::int32_t pool_rows(const RoutineCall& call);

}  // namespace firesteel::routines
