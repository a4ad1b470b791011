// Finds results that may be written over an operand. The memory is then in the cache already, and
// in that of the right core.
#pragma once

#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

struct Overwrite {
  int written;
  int read;
};

// Pairs of temporaries of equal bytes, such that each iteration has read all that it needs of the
// one, and only at its own place, by the time it writes the other.
std::vector<Overwrite> possible_overwrites(const Kernel& kernel, const Program& program);

}  // namespace firesteel::loop
