// The reference for ir/graph/control.h. A routine is its own reference.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "ir/reference/evaluate_step.h"

namespace firesteel::reference {

void routine(const Step& step, std::vector<Array>& results);
// A branch or a loop.
std::vector<Array> control(const Node& node, std::span<const Array* const> operands,
                           std::span<const std::int64_t> parameters);

// Those of one run of a graph.
class Conditions {
 public:
  explicit Conditions(const Graph& graph);

  // Sets the parameters of a FindSizes node.
  void find(const Node& node, const Array& numbers, Integers& parameters);
  // Throws if one fails whose sizes are known.
  void check(const Integers& parameters) const;

 private:
  const Graph& graph_;
  std::set<int> unknown_;
};

}  // namespace firesteel::reference
