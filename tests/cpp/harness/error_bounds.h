// How far compiled code may be from the evaluator, by running error analysis.
//
// Integers, moves and single roundings must be exact. Sums may be taken in any order and the maths
// functions may be a few ulp off. What that does to later nodes is followed element by element, so
// a comparison or a floor that rounding could tip either way raises no false alarm.
#pragma once

#include <vector>

#include "harness/example.h"

namespace firesteel::harness {

struct Expected {
  Array value;
  Array error;  // In float64. Infinite where any result would be right.
};

// One for each node. Throws the graph's fault, if it has one.
std::vector<Expected> expect_nodes(const Graph& graph, const Call& call);

}  // namespace firesteel::harness
