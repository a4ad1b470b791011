// Turns the calls of the operator firesteel_llm::attention into the routines of paged attention.
//
//   attention(q, k, v, ...)   ->   paged_attention(step, k, v, paged_store(step, k, v), q)
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "support/paged_step.h"

namespace firesteel::llm {

// The graph gets one more input, a paged::Step, and these parameters after its own.
struct AttentionSizes {
  std::int64_t early_tiles;
  std::int64_t tiles;
  std::int64_t scores;  // The pairs of a token and a key, for one head.
};

// Gives the layers in the order of their places in a page. A graph without any is left as it is.
std::vector<paged::Layer> lower_attention(Graph& graph);

}  // namespace firesteel::llm
