// A kernel as a list of rows: its outermost loops as one, and where each row reads and writes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// Row r touches only elements from r * stride + low to r * stride + high.
struct Reach {
  std::int64_t stride;
  std::int64_t low;
  std::int64_t high;
};

struct Rows {
  Kernel kernel;  // Its first loop is over the rows.
  // By buffer. There is no reach if the rows go through the buffer in any other way.
  std::map<int, std::optional<Reach>> reads;
  std::map<int, std::optional<Reach>> writes;
  bool may_fault = false;

  const Size& count() const { return kernel.loops[0].extent; }
};

// With as many loops as one as leave the kernel the inner ones that its vectors need, and give
// every temporary a reach, if any number does. Only maps, reductions and products have rows.
std::optional<Rows> rows_of(const Kernel& kernel, const Program& program);

// The one routine that has rows too. While it has them it has two loops, which it must then give
// up.
bool scales_rows(const Kernel& kernel);
void take_loops_from_routine(Kernel& kernel);

}  // namespace firesteel::loop
