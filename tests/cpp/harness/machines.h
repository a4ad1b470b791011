// The targets that tests run on.
#pragma once

#include <string>
#include <vector>

#include "backends/target/target.h"

namespace firesteel::harness {

struct Machine {
  std::string name;
  Target target;
};

// 4, 8 and 16 lanes: the named targets that the host can run, and beyond them the widest one with
// longer vectors, which LLVM splits.
const std::vector<Machine>& machines();

// So that small tensors cross cache blocks.
Machine with_tiny_caches(Machine machine);

}  // namespace firesteel::harness
