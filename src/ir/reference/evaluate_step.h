// Private to the evaluator: one node with its operands' values, and who computes which kind.
#pragma once

#include <span>

#include "ir/reference/array.h"

namespace firesteel::reference {

struct Step {
  const Node& node;
  std::span<const Array* const> operands;
  std::span<const std::int64_t> parameters;

  const Array& operand(std::size_t index) const { return *operands[index]; }
  Integers concrete(const Shape& sizes) const { return evaluate(sizes, parameters); }
};

// Each of these fills in `result`, which already has its dtype and shape.

void view(const Step& step, Array& result);
void insert(const Step& step, Array& result);
void concatenate(const Step& step, Array& result);
void gather(const Step& step, Array& result);
void scatter(const Step& step, Array& result);

void reduce(const Step& step, Array& result);
void estimated_sum(const Step& step, Array& result);
void scan(const Step& step, Array& result);
void argsort(const Step& step, Array& result);
void softmax(const Step& step, Array& result);  // And its logarithm.
void normalize(const Step& step, Array& result);

void matmul(const Step& step, Array& result);
void convolution(const Step& step, Array& result);
void grouped_product(const Step& step, Array& result);
void attention(const Step& step, Array& result);
void attention_gradient(const Step& step, std::span<Array> results);

}  // namespace firesteel::reference
