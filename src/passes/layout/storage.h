// Decides which values are kept in memory. Every other one is computed inside those that read it.
//
// A value is stored if its primitive needs that (a reduction, a product), if a reader needs it in
// memory, or if it would otherwise be computed more than once and the back end finds that dearer.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cost_model.h"
#include "ir/graph/graph.h"

namespace firesteel::loop {

struct Storage {
  std::vector<bool> stored;
  // The last node whose kernel reads the value, directly or not; past all nodes if an update of an
  // input does, and -1 if nothing does.
  std::vector<NodeId> last_read;
  std::vector<std::string_view> reasons;  // Of the stored values that could have been inlined.
};

Storage choose_storage(const Graph& graph, const CostModel& costs);

// An insertion into a constant, which reads like a view with a guard.
bool is_padding(const Graph& graph, const Node& node);

}  // namespace firesteel::loop
