// What a cost model is told of kernels that could run band by band.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel {

// All of it is by the hints.
struct ChainFacts {
  struct Stage {
    const loop::Kernel* kernel;
    double share;         // Of its iterations, that one band does. A halo makes it over 1 / bands.
    double shared_bytes;  // That every band reads, such as weights.
    double kept_bytes;    // Of its results that never leave a band, had they been stored whole.
  };
  std::int64_t bands;
  std::int64_t fewest_bands;  // In any run, where sizes are symbolic.
  std::vector<Stage> stages;  // From the last to the first.
};

}  // namespace firesteel
