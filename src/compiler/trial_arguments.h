// Made-up arguments of typical sizes, to time a graph before any real call has come.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"
#include "runtime/plan/allocation.h"

namespace firesteel {

// Float32 inputs that are only read hold a small number, as rows of zeros would not be paired. All
// others are zero, which is a valid index.
class TrialArguments {
 public:
  explicit TrialArguments(const Graph& graph);

  const std::vector<void*>& addresses() const { return addresses_; }
  const std::vector<std::int64_t>& parameters() const { return parameters_; }

 private:
  std::vector<runtime::Allocation> memory_;
  std::vector<void*> addresses_;
  std::vector<std::int64_t> parameters_;
};

}  // namespace firesteel
