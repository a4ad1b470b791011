// Finds the parts of a loop's body that share no memory which they write, such as the two
// directions of a recurrent layer. Threads can run those through all rounds without waiting for
// each other. That pays only if the parts are equally long, so they must be the same kernels.
#pragma once

#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

struct Strands {
  int first_kernel;
  std::vector<int> of_kernel;  // From that one on, to the end of the body.
};

// For each loop that has several, and no other loop or branch inside.
std::vector<Strands> find_strands(const Program& program);

}  // namespace firesteel::loop
