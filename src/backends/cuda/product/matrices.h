// A product or a convolution as a batch of plain matrix products, whose sides are groups of loops.
#pragma once

#include "ir/loop/kernel.h"

namespace firesteel::cuda {

struct Matrices {
  explicit Matrices(const loop::Kernel& kernel);

  loop::Loops batch;
  loop::Loops rows;
  loop::Loops columns;  // One loop.
  loop::Loops depth;
  // Of the dtype of the sums. Scales and zero points have been applied.
  loop::TermRef left;
  loop::TermRef right;
  int counter_count;
};

// The product as a nest: a reduction of `term` over `depth`, and then the epilogue.
loop::Kernel as_reduction(const loop::Kernel& product, const loop::Loops& depth,
                          const loop::TermRef& term, bool along_rows);
loop::Kernel as_reduction(const loop::Kernel& product);

}  // namespace firesteel::cuda
