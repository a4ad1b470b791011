// Asks a back end how a kernel is cut up. The source is backends.cpp, which may name back ends.
#pragma once

#include <optional>
#include <span>

#include "backends/backend.h"
#include "backends/tiling.h"

namespace firesteel {

// For a product, or one half of an attention. A product's blocks are scaled to `depth`, as its
// kernel may pad that. Nothing if the back end or the strategy cannot tell.
std::optional<Tiling> tiling_of(const Backend& backend, const loop::Kernel& kernel,
                                const loop::Program& program, const Schedule& schedule,
                                std::span<const std::int64_t> parameters, Tiling::Role role,
                                std::int64_t depth);

}  // namespace firesteel
