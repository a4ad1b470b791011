// Takes unfused kernels in order, and merges each into the kernel that computes the last of its
// inputs where it can and that pays, or else into an earlier one that can wait until then.
//
//   parallel i: r = sum(j) x[i, j]          parallel i:
//   parallel i, j: y[i, j] = x[i, j] / r      r = sum(j) x[i, j]
//                                             for j: y[i, j] = x[i, j] / r
//
// The same rule gives a product its epilogue. Each refusal is noted in the reader's lineage. Every
// value is still stored: contract_buffers drops those that no other kernel reads.
#pragma once

#include "backends/cost_model.h"
#include "ir/loop/kernel.h"

namespace firesteel::loop {

Program fuse(Program program, const CostModel& costs);

}  // namespace firesteel::loop
