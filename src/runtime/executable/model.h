// An executable with weights of its own. It never changes, so any number of contexts share it.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/executable/executable.h"
#include "runtime/plan/allocation.h"

namespace firesteel::runtime {

class Model {
 public:
  // Nothing that `read_weight` gave is used after this returns.
  Model(Signature signature, Code code, const ReadWeight& read_weight, int threads,
        StepLog log = {});

  const Signature& signature() const { return executable_.signature(); }
  const Program& program() const { return executable_.program(); }
  // It has the prepared values and the weights that the program reads. For state, the first value.
  const Invocation& call() const { return call_; }
  std::int64_t packed_bytes() const { return memory_.bytes(); }
  // Whether the output at this position has sizes that depend on the data.
  bool is_sized_by_run(std::size_t output) const { return sized_by_run_[output]; }

 private:
  Executable executable_;
  Invocation call_;
  Allocation memory_;
  std::vector<bool> sized_by_run_;
};

}  // namespace firesteel::runtime
