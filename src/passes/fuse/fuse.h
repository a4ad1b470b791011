// Collects kernels in order, and merges each new one into the kernel that computes the last of its
// inputs where it can, or else into an earlier one that can wait until then.
//
//   parallel i: r = sum(j) x[i, j]          parallel i:
//   parallel i, j: y[i, j] = x[i, j] / r      r = sum(j) x[i, j]
//                                             for j: y[i, j] = x[i, j] / r
//
// The same rule gives a product its epilogue. The newcomer's counters are recovered from the offset
// at which it reads the host's result, so reshapes and permutations between them are no obstacle.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

// How much of its buffer a kernel writes.
enum class Coverage : std::uint8_t {
  Whole,      // Each element of a new, dense buffer.
  Piece,      // Elements that nothing else writes.
  Overwrite,  // Elements that had values before.
};

// Why two kernels stay apart, if they do. "This kernel" in it is the one that would take the other
// in.
using Objection = std::optional<std::string_view>;

class Fuser {
 public:
  explicit Fuser(Program& program) : program_(program) {}

  // `kernel` has at most one store.
  void add(Kernel kernel, Coverage coverage);

 private:
  struct History {
    int last_writer = -1;
    int last_reader = -1;
    bool written_whole = false;
  };

  Objection object_to_host(const Kernel& kernel, Coverage coverage, int host) const;
  bool may_run_last(int position) const;
  // The position of the kernel that `kernel` was merged into, if any. Notes each refusal.
  std::optional<int> join_a_host(Kernel& kernel, Coverage coverage);
  void note_accesses(const Kernel& kernel, int position);

  Program& program_;
  std::vector<History> histories_;  // For each buffer.
};

// The offset of the first element that one iteration of the kernel's loops stores.
Size row_start(const Pass& pass, const Store& store);
// How many elements it stores, if they are contiguous.
std::optional<Size> row_length(const Pass& pass, const Store& store);

}  // namespace firesteel::loop
