#include <cmath>

#include "aten/families.h"

namespace firesteel::aten {
namespace {

using OptionalTerm = std::optional<Term>;

// Gives each query head the key or value head of its group.
Value shared_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const Size heads = x.size(x.rank() - 3);
  const Size wanted = query.size(query.rank() - 3);
  return heads == 1 || heads.hint() == wanted.hint()
             ? x
             : repeat_elements(x, x.rank() - 3, wanted / heads);
}

struct Scoring {
  Value query;
  Value key;
  OptionalValue bias;
  double scale;
  bool causal;

  Value scores() const {
    Value result = matmul(query, transpose(key, key.rank() - 2, key.rank() - 1)) * scale;
    if (bias) result = result + *bias;
    if (!causal) return result;
    return where(positions(result, result.rank() - 1) <= positions(result, result.rank() - 2),
                 result, -kInfinity);
  }
};

Scoring scoring_of(Value query, Value key, std::optional<Raw> mask, bool causal,
                   const OptionalTerm& scale) {
  require(query.rank() >= 2 && key.rank() >= 2, "query, key and value need at least 2 dimensions");
  Scoring scoring{query, key, {}, 1, causal};
  if (mask) {
    scoring.bias = mask->dtype() == DType::Bool ? where(*mask, number_like(query, 0), -kInfinity)
                                                : to(*mask, query.dtype());
  }
  const Size depth = query.size(query.rank() - 1);
  if (scale && known(scale->value)) {
    scoring.scale = *known(scale->value);
  } else if (!scale && depth.is_constant()) {
    scoring.scale = depth == 0 ? 1 : 1 / std::sqrt(static_cast<double>(depth.constant()));
  } else {
    scoring.query =
        query * (scale ? to(scale->value, query.dtype()) : 1 / sqrt(size_like(query, depth)));
  }
  return scoring;
}

Value attend(Context& context, const Scoring& scoring, Value value, Value probability) {
  if (known(probability) == 0) {
    return attention(scoring.query, scoring.key, value, scoring.bias, scoring.scale,
                     scoring.causal);
  }
  const Value scores = scoring.scores();
  return matmul(dropout(context, safe_softmax(scores, scores.rank() - 1), probability), value);
}

Value scaled_dot_product(Context& context, Value query, Value key, Value value,
                         std::optional<Raw> mask, Scalar probability, bool causal,
                         const OptionalTerm& scale, bool grouped) {
  if (grouped) {
    key = shared_heads(key, query);
    value = shared_heads(value, query);
  }
  return attend(context, scoring_of(query, key, mask, causal, scale), value, probability);
}

// Also gives the logarithm of each softmax's denominator, in float32 for 16-bit floats.
Values flash_attention(Context& context, Value query, Value key, Value value, Scalar probability,
                       bool causal, std::optional<Raw> mask, const OptionalTerm& scale) {
  const Scoring scoring = scoring_of(query, shared_heads(key, query), mask, causal, scale);
  const Value result =
      to(attend(context, scoring, shared_heads(value, query), probability), context.dtype);
  const int last = query.rank() - 1;
  const Value total = squeeze(log_sum_exp(scoring.scores(), {last}), {last});
  context.dtype = context.operand_dtype;
  return {result, where(equal(total, -kInfinity), 0, total)};
}

}  // namespace

void add_attention(Table& table) {
  table.add("scaled_dot_product_attention",
            "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, "
            "enable_gqa=False",
            Same, scaled_dot_product);
  table.add("_scaled_dot_product_flash_attention_for_cpu",
            "query, key, value, dropout_p=0.0, is_causal=False, attn_mask=None, scale=None", Same,
            flash_attention);
}

}  // namespace firesteel::aten
