// The arithmetic and the memory traffic of one run of a kernel, counted from its loops.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "ir/loop/kernel.h"

namespace firesteel::report {

struct Cost {
  // A multiply-add is two. A function such as exp counts as the simple operations that take as
  // long. Index arithmetic and work that a schedule repeats do not count.
  double flops = 0;
  double bytes = 0;  // Each element that is read or written, once.
  // Those bytes by buffer, for the graph's inputs, weights and outputs.
  std::map<int, double> outer_buffers;
  DType dtype = DType::Float32;  // Of the arithmetic. A vector holds more of a narrower one.
};

Cost count_cost(const loop::Kernel& kernel, const loop::Program& program,
                std::span<const std::int64_t> parameters);

}  // namespace firesteel::report
