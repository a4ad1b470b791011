// Dynamic int8 and int4: products with frozen weights become products of integers in groups
// (ir/graph/product_format.h). Each group has a scale of its own, so an outlier coarsens only its
// neighbours. The weights' bytes are frozen work, and the activations' are made in each run.
//
//   matmul(x, w)   ->   matmul(bytes(x), bytes(w), scales(x), scales(w))
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/graph/dot.h"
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
// With 4 `bits`, the layers whose accuracy is cheapest to keep still get 8.
Marked mark_for_quantization(const Graph& graph, int bits = 8);

// Of the tensors that one operand's weights are rounded to.
using PartNames = std::vector<std::string_view>;

// The instructions are the back end's for Factors::ChosenBytes and Factors::Nibbles. If any product
// has nibbles, or with `rounds_tables`, the tables of embeddings become bytes too.
//
// With `listed`, those tensors are added to the outputs, each with its summed axis last, and do not
// depend on the instructions.
Graph quantize_marked(const Graph& graph, const Dot& of_bytes, const Dot& of_nibbles,
                      std::vector<PartNames>* listed = nullptr, bool rounds_tables = false);

}  // namespace firesteel::rewrite
