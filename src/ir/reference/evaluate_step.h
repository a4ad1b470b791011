// Private to the evaluator: one node with its sizes made concrete, and who computes which kind.
#pragma once

#include <span>

#include "ir/reference/array.h"

namespace firesteel::reference {

struct Step {
  Primitive primitive;
  const Attributes* attributes;
  std::span<const Array* const> operands;
  Integers starts;
  Integers steps;
  Integers dilations;

  const Array& operand(std::size_t index) const { return *operands[index]; }
  int axis() const { return attributes->axes.at(0); }
};

// Each of these fills in `result`, which already has its dtype and shape.

void view(const Step& step, Array& result);
void insert(const Step& step, Array& result);
void concatenate(const Step& step, Array& result);
void gather(const Step& step, Array& result);
void scatter(const Step& step, Array& result);

void reduce(const Step& step, Array& result);
void scan(const Step& step, Array& result);
void argsort(const Step& step, Array& result);
void softmax(const Step& step, Array& result);  // And its logarithm.
void normalize(const Step& step, Array& result);

void matmul(const Step& step, Array& result);
void convolution(const Step& step, Array& result);
void packed_product(const Step& step, Array& result);
void attention(const Step& step, Array& result);
void attention_gradient(const Step& step, Array& result);

}  // namespace firesteel::reference
