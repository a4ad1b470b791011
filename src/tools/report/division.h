// How the threads of a call divide one product.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "backends/tiling.h"
#include "compiler/compile.h"

namespace firesteel::report {

struct Division {
  Tiling tiling;       // Of all bands together.
  int first_step = 0;  // Of those that a thread takes each task through: a chain's, or this one.
  int threads = 1;     // Each starts on an equal run of the tasks.
};

// Nothing if the step's kernel multiplies other matrices than these, as after Winograd's transform,
// or has too many blocks to list. The graph must have its details.
std::optional<Division> find_division(const CompiledGraph& compiled, int step,
                                      std::span<const std::int64_t> parameters, int threads,
                                      Tiling::Extents extents, Tiling::Role role);

}  // namespace firesteel::report
