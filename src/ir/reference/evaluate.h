// The reference evaluator: ir/graph/ops.h as slow, plain loops that share nothing with the back
// end.
//
// Elementwise arithmetic rounds to its dtype; sums and products accumulate in double. Every element
// of every node that a root depends on is computed, so it may raise a fault that compiled code,
// which computes only the elements that are needed, does not.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/reference/array.h"
#include "ir/reference/evaluate_elementwise.h"

namespace firesteel {

struct Evaluation {
  std::vector<Array> outputs;  // One for each of Graph::outputs.
  std::vector<Array> updates;  // One for each of Graph::updates.
};

// Strides play no part: inputs and results are contiguous.
Evaluation evaluate(const Graph& graph, std::span<const Array> inputs,
                    std::span<const std::int64_t> parameters = {});

// The value of a node, given those of its operands. Inputs and Result nodes have none of their own.
Array evaluate(const Node& node, std::span<const Array* const> operands,
               std::span<const std::int64_t> parameters = {});

// Likewise for a node with several results.
std::vector<Array> evaluate_results(const Node& node, std::span<const Array* const> operands,
                                    std::span<const std::int64_t> parameters = {});

}  // namespace firesteel
