// Finds the functions that the operator table writes out in pieces. Bounded whole, they are sharp,
// and the kinks and overflows of their pieces do not show.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph/graph.h"

namespace firesteel::bounds {

struct Formula {
  enum Kind : std::uint8_t {
    Gated,       // a sigmoid(-b), from a / (1 + exp(b))
    Softplus,    // Of a.
    LogOfSum,    // log(1 + exp(a)): a softplus that rounds differently.
    LogSigmoid,  // Of a.
    LogAddExp,   // Of a and b.
    LogSumExp,   // Of a, over the axes of the sum b.
    NearlyEqual  // To a, within kNearlyEqual of it: a softplus that turns linear far out.
  };
  Kind kind;
  NodeId a;
  NodeId b = -1;
};

// exp(-20) / 20, for the usual threshold of softplus.
inline constexpr double kNearlyEqual = 1.1e-10;

// What the node is the last step of. The graph must be simplified.
std::optional<Formula> find_formula(const Graph& graph, NodeId id);

// Whether the node is +0 and never -0 where it comes down to 0. Inputs are taken to be.
bool has_positive_zeros(const Graph& graph, NodeId id);

// The number that fills the node, if it is a constant.
std::optional<double> constant_at(const Graph& graph, NodeId id);

}  // namespace firesteel::bounds
