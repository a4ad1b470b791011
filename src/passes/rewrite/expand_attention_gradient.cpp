#include "passes/rewrite/expand_attention_gradient.h"

#include <limits>

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

Value with_matrices_transposed(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

}  // namespace

Value attention_weights(Value query, Value key, std::optional<Value> bias,
                        const Attributes& attributes) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const int last = query.rank() - 1;
  Value scores = matmul(query, with_matrices_transposed(key)) * attributes.number;
  if (bias) scores = scores + *bias;
  if (attributes.flag) {
    scores = where(shaping::positions(scores, last) <= shaping::positions(scores, last - 1), scores,
                   kHidden);
  }
  const Value sees_nothing = equal(reduce(scores, Primitive::Maximum, {last}), kHidden);
  return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), last));
}

Value expand_attention_gradient(std::span<const Value> operands, const Attributes& attributes) {
  const Value query = operands[0];
  const Value key = operands[1];
  const Value output = operands[operands.size() - 2];
  const Value upstream = operands.back();
  const int last = query.rank() - 1;
  const Value weights = attention_weights(
      query, key, operands.size() == 6 ? std::optional(operands[3]) : std::nullopt, attributes);
  const Value of_weights = matmul(upstream, with_matrices_transposed(operands[2]));
  const Value of_scores =
      weights * (of_weights - sum(output * upstream, {last})) * attributes.number;
  std::vector<Value> parts = {matmul(of_scores, key),
                              matmul(with_matrices_transposed(of_scores), query),
                              matmul(with_matrices_transposed(weights), upstream)};
  for (Value& part : parts) part = shaping::merge_axes(part, last - 1, last + 1);
  return concatenate(parts, last - 1);
}

}  // namespace firesteel::rewrite
