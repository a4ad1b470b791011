// Turns a product round if an output wants it transposed, as the gradient of a weight usually does.
// Its kernel then writes the output's rows in order.
//
//   output(transpose(matmul(a, b)))   ->   output(matmul(transpose(b), transpose(a)))
//
// A convolution with one pixel of result, which the gradient of a 1 x 1 convolution's weights is,
// counts as a product.
#pragma once

#include "ir/graph/graph.h"

namespace firesteel::rewrite {

Graph orient_products(const Graph& graph);

}  // namespace firesteel::rewrite
