// Sizes that come from data. Their hints are no examples: each may be 0 or 1 on any run.
#pragma once

#include <cstdint>

#include "frontends/aten/values.h"

namespace firesteel::aten {

// As find_size, but the same computation gives the same size again, so that x[mask] and y[mask] are
// known to be equally long. `typical` becomes the hint, but never 0 or 1 if the range has more.
Size find_count(Value number, Range range, std::int64_t typical);

// The coordinates of the elements that are not zero, as [rank, count].
Value nonzero_coordinates(Value x);
// Their positions in row-major order.
Value nonzero_positions(Value x);

// What two sizes broadcast to, of which at least one is found.
Size broadcast_by_run(const Size& a, const Size& b);
// Stretches the axes of `x` of which only the run can tell whether they are 1 or as in `shape`. The
// result is then no view.
Value stretch_by_run(Value x, const Shape& shape);

}  // namespace firesteel::aten
