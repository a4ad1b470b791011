// Finds the tables of embeddings, and the products that are tied to them.
#pragma once

#include <compare>
#include <optional>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// A node, and its axis along which groups are rounded.
struct Origin {
  NodeId node;
  int axis;

  auto operator<=>(const Origin&) const = default;
};

// A matrix has one origin, however it is widened, turned or given leading axes of size 1.
Origin origin_of(const Graph& graph, Origin weights);

// The table, if the node looks up rows in the frozen weights of an embedding. Other gathers do not
// count: they may read masks, which hold infinities, or numbers that must stay exact.
std::optional<Origin> table_read_by(const Graph& graph, NodeId id);

}  // namespace firesteel::rewrite
