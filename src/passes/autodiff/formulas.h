// Gradients that the rules share with ATen's backward operators, which get the forward results as
// arguments. `g` is the upstream and `y` the result.
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::autodiff {

inline Value softmax_gradient(Value y, Value g, const Axes& axes) {
  return y * (g - sum(g * y, axes));
}

inline Value log_softmax_gradient(Value y, Value g, const Axes& axes) {
  return g - exp(y) * sum(g, axes);
}

// `inverse` is 1 / sqrt(variance + epsilon).
inline Value normalize_gradient(Value y, Value inverse, Value g, const Axes& axes) {
  const Value along_ones = mean(g, axes);
  const Value along_result = mean(g * y, axes);
  return (g - along_ones - y * along_result) * inverse;
}

// For convolution(image, weights, steps), whose `padding_after` plays no part.

// This is also the transposed convolution of `g`. `sizes` are the image's spatial sizes.
Value image_gradient(Value g, Value weights, const ConvolutionSteps& steps, const Shape& sizes);
Value weight_gradient(Value g, Value image, const ConvolutionSteps& steps, const Shape& weights);

}  // namespace firesteel::autodiff
