// Made-up arguments of typical sizes, to time a graph before any real call has come.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"
#include "runtime/plan/allocation.h"

namespace firesteel {

// Every input is zero, which is a valid index and costs as much as any other number.
class TrialArguments {
 public:
  explicit TrialArguments(const Graph& graph);

  const std::vector<void*>& addresses() const { return addresses_; }
  const std::vector<std::int64_t>& parameters() const { return parameters_; }

 private:
  runtime::Allocation zeros_;
  std::vector<runtime::Allocation> written_;
  std::vector<void*> addresses_;
  std::vector<std::int64_t> parameters_;
};

}  // namespace firesteel
