// Puts the kernels of each branch and loop into the program, between control steps.
//
//   if(p, x -> y)   ->   if(p); kernels of the first arm; else; kernels of the second; end(x, y)
//
// A subgraph's inputs and outputs become parts of the buffers outside, so nothing is copied.
#pragma once

#include <functional>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

Program splice_subgraphs(Program program, const std::function<Program(const Graph&)>& make_kernels);

}  // namespace firesteel::loop
