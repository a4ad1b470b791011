// torch.cond computes both branches and selects, so the one that is not taken must not fault.
//
//   gather(x, i)   ->   gather(x, where(taken, i, 0))
//   a / b          ->   a / where(taken, b, 1)            for integers
//   check(x, ok)   ->   check(x, ok | ~taken)
#pragma once

#include <span>

#include "ir/graph/graph.h"

namespace firesteel::pt2 {

struct Branch {
  NodeId taken;  // A bool without axes, which comes before `begin`.
  NodeId begin;
  NodeId end;
};

// A branch inside another must come after it.
Graph silence_idle_branches(const Graph& graph, std::span<const Branch> branches);

}  // namespace firesteel::pt2
