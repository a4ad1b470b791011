#include "passes/rewrite/expand_attention_gradient.h"

#include <limits>

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

Value with_matrices_transposed(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

}  // namespace

Value attention_weights(Value query, Value key, std::optional<Value> bias,
                        const AttentionAttributes& attributes) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const int last = query.rank() - 1;
  Value scores = matmul(query, with_matrices_transposed(key)) * attributes.scale;
  if (bias) scores = scores + *bias;
  if (attributes.causality != Causality::None) {
    const Value is_seen = shaping::positions(scores, last) <= shaping::positions(scores, last - 1);
    scores = where(is_seen, scores,
                   attributes.causality == Causality::AsBias ? scores + kHidden : Operand(kHidden));
  }
  const Value sees_nothing = equal(reduce(scores, Primitive::Maximum, {last}), kHidden);
  return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), last));
}

std::vector<Value> expand_attention_gradient(std::span<const Value> operands,
                                             const AttentionAttributes& attributes) {
  const Value query = operands[0];
  const Value key = operands[1];
  const Value output = operands[operands.size() - 2];
  const Value upstream = operands.back();
  const int last = query.rank() - 1;
  const Value weights = attention_weights(
      query, key, attributes.has_bias ? std::optional(operands[3]) : std::nullopt, attributes);
  const Value of_weights = matmul(upstream, with_matrices_transposed(operands[2]));
  const Value of_scores =
      weights * (of_weights - sum(output * upstream, {last})) * attributes.scale;
  return {matmul(of_scores, key), matmul(with_matrices_transposed(of_scores), query),
          matmul(with_matrices_transposed(weights), upstream)};
}

}  // namespace firesteel::rewrite
