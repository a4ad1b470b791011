// How the routines count_true and locate_true share out a mask: a task takes one block.
#pragma once

#include <cstdint>

namespace firesteel {

// Offsets and counts in a block fit in 16 bits, and its offsets in the first cache.
inline constexpr std::int64_t kMaskBlock = 4096;

}  // namespace firesteel
