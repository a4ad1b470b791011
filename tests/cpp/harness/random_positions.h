#pragma once

#include <cstdint>

#include "harness/example.h"

namespace firesteel::harness {

// A graph that computes with positions, as masks, rolls and resizing do: arithmetic on iotas and
// sizes that is compared, clamped and used to index. The compiler reasons about all of it.
Example random_position_example(std::uint64_t seed);

}  // namespace firesteel::harness
