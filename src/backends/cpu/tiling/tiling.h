// Lists the tasks and tiles that a schedule's code goes through. No code depends on it.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/problem.h"
#include "backends/schedule.h"
#include "backends/tiling.h"

namespace firesteel::cpu {

// As `tiling_of` in compiler/tiling.h.
std::optional<Tiling> list_tiles(const Problem& problem, const Schedule& schedule,
                                 std::span<const std::int64_t> parameters, Tiling::Role role,
                                 std::int64_t depth);

}  // namespace firesteel::cpu
