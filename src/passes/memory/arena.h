// Lays out intermediate buffers in one arena, so that those alive at the same time never overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/size/size.h"

namespace firesteel::loop {

struct Lifetime {
  Size bytes;
  int first_step;
  int last_step;  // Inclusive.
};

struct ArenaPlan {
  std::vector<Size> offsets;  // One for each lifetime; multiples of the alignment.
  Size bytes;
};

// The plan holds for every value of the sizes' parameters. Their hints only decide who shares.
ArenaPlan plan_arena(std::span<const Lifetime> lifetimes, std::int64_t alignment);

}  // namespace firesteel::loop
