// Linear and bilinear primitives, applied along an extra first axis.
#pragma once

#include <span>

#include "ir/graph/ops.h"

namespace firesteel::bounds {

// Whether the node only moves the elements of its data, or adds them up.
bool is_linear(const Node& node);
// How many of a linear node's operands are data. The rest are indices.
int data_count(const Node& node);
// The most elements that it adds into one, or for a product the most products.
double terms_in_sum(const Graph& graph, const Node& node);

// The node's result for each entry of the data's first axis. Indices have no such axis.
Value apply_to_each(const Node& node, std::span<const Value> data, std::span<const Value> indices);
// A matmul or a convolution of each entry of `a` with each entry of `b`, in row-major order.
Value apply_to_pairs(const Node& node, Value a, Value b);

}  // namespace firesteel::bounds
