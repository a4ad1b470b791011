// Dynamic int8: products with frozen weights become products of bytes in groups
// (ir/graph/product_format.h). Each group has a scale of its own, so an outlier coarsens only its
// neighbours. The weights' bytes are frozen work, and the activations' are made in each run.
//
//   matmul(x, w)   ->   matmul(bytes(x), bytes(w), scales(x), scales(w))
#pragma once

#include <cstdint>
#include <string_view>

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

// What to tell a user whose model has no product to mark.
std::string_view nothing_to_quantize();

struct Marked {
  Graph graph;
  int products = 0;
  std::int64_t weights = 0;  // Their elements.
};

// Marks each matmul and convolution that is worth quantising. It is the same choice for every back
// end, and the evaluator ignores it.
Marked mark_for_quantization(const Graph& graph);

// `dot` is the back end's instruction for Factors::ChosenBytes.
Graph quantize_marked(const Graph& graph, const Dot& dot);

}  // namespace firesteel::rewrite
