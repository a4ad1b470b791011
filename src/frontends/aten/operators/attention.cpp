#include <cmath>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

using OptionalTerm = std::optional<Term>;

// Gives each query head the key or value head of its group.
Value shared_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const Size heads = x.size(x.rank() - 3);
  const Size wanted = query.size(query.rank() - 3);
  if (heads == 1 || decide(x, is_equal(heads, wanted), "the heads are shared as in the example"))
    return x;
  require_sizes(x, is_equal(wanted % heads, 0), "the query's heads must divide among the others");
  return repeat_elements(x, x.rank() - 3, wanted / heads);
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
    // Eager has no fused kernel for values of another width. It then adds a mask to the scores,
    // which does not hide a NaN.
    const int last = scoring.query.rank() - 1;
    if (scoring.causal && !scoring.bias &&
        provably_different(scoring.query.size(last), value.size(value.rank() - 1))) {
      const Value is_seen = positions(scoring.query, last - 1) >=
                            iota(context.graph, scoring.key.size(scoring.key.rank() - 2));
      return attention(scoring.query, scoring.key, value,
                       where(is_seen, number_like(value, 0), -kInfinity), scoring.scale, false);
    }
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
    require(query.rank() >= 3 && key.rank() >= 3 && value.rank() >= 3,
            "enable_gqa needs a dimension of heads");
    key = shared_heads(key, query);
    value = shared_heads(value, query);
  }
  return attend(context, scoring_of(query, key, mask, causal, scale), value, probability);
}

// Also gives the logarithm of each softmax's denominator, in float32 for 16-bit floats.
Values flash_attention(Context& context, Value query, Value key, Value value, Scalar probability,
                       bool causal, std::optional<Raw> mask, const OptionalTerm& scale) {
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4,
          "query, key and value need 4 dimensions");
  const Scoring scoring = scoring_of(query, shared_heads(key, query), mask, causal, scale);
  const Value result =
      to(attend(context, scoring, shared_heads(value, query), probability), context.dtype);
  const int last = query.rank() - 1;
  const Value total = squeeze(log_sum_exp(scoring.scores(), {last}), {last});
  context.dtype = context.operand_dtype;
  return {result, where(equal(total, -kInfinity), 0, total)};
}

// The kernels behind nn.MultiheadAttention and nn.TransformerEncoderLayer in evaluation mode.
struct MultiHead {
  Size heads;
  Value weights;  // Of the queries, the keys and the values, stacked.
  Value bias;
  std::optional<Raw> hidden;  // Not zero for the keys that a query does not see.
  std::optional<std::int64_t> mask_type;

  // [batch, tokens, width] to [batch, heads, tokens, width / heads]
  Value project(Value x, int part) const {
    require(x.rank() == 3, "the inputs need 3 dimensions");
    const Size width = x.size(2);
    const auto rows = [&](Value stacked) { return narrow(stacked, 0, width * part, width); };
    const Value projected = linear(x, rows(weights), rows(bias));
    return transpose(regroup(projected, 2, 3, {heads, width / heads}), 1, 2);
  }

  // Gives the heads side by side, and each one's weights.
  Values attend(Value query, Value key, Value value) const {
    std::optional<Raw> visible;
    if (hidden) {
      constexpr std::int64_t kKeyPadding = 1;
      const Value mask = ~truth(*hidden);
      visible =
          Raw{mask_type == kKeyPadding && mask.rank() == 2 ? regroup(mask, 1, 1, {1, 1}) : mask};
    }
    const Scoring scoring = scoring_of(project(query, 0), project(key, 1), visible, false, {});
    Value result = attention(scoring.query, scoring.key, project(value, 2), scoring.bias,
                             scoring.scale, false);
    if (visible) {  // Here a query that sees no key gives NaN.
      result = where(reduce(*visible, Primitive::Maximum, {visible->rank() - 1}), result, kNan);
    }
    return {merge_axes(transpose(result, 1, 2), 2, 4), softmax(scoring.scores(), 3)};
  }
};

Values multi_head_attention(Context& context, Value query, Value key, Value value, Unused /*width*/,
                            const Size& heads, Value weights, Value bias, Value out_weights,
                            Value out_bias, std::optional<Raw> mask, bool need_weights,
                            bool average, std::optional<std::int64_t> mask_type) {
  Values results = MultiHead{heads, weights, bias, mask, mask_type}.attend(query, key, value);
  results[0] = linear(results[0], out_weights, out_bias);
  if (average) results[1] = squeeze(mean(results[1], {1}), {1});
  if (!need_weights) results[1] = context.expected(1) != nullptr ? filled(query, {0}, 0) : Value{};
  return results;
}

Value encoder_layer(Value x, Unused /*width*/, const Size& heads, Value weights, Value bias,
                    Value out_weights, Value out_bias, bool use_gelu, bool norm_first,
                    Scalar epsilon, Value scale_1, Value shift_1, Value scale_2, Value shift_2,
                    Value up_weights, Value up_bias, Value down_weights, Value down_bias,
                    std::optional<Raw> mask, std::optional<std::int64_t> mask_type) {
  const auto residual = [&](Value scale, Value shift, auto block) {
    const auto norm = [&](Value y) { return normalize(y, {2}, epsilon) * scale + shift; };
    x = norm_first ? x + block(norm(x)) : norm(x + block(x));
  };
  residual(scale_1, shift_1, [&](Value y) {
    const MultiHead layer{heads, weights, bias, mask, mask_type};
    return linear(layer.attend(y, y, y)[0], out_weights, out_bias);
  });
  residual(scale_2, shift_2, [&](Value y) {
    const Value wide = linear(y, up_weights, up_bias);
    return linear(use_gelu ? gelu(wide, "none") : relu(wide), down_weights, down_bias);
  });
  return x;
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
  table.add("_native_multi_head_attention",
            "query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, proj_weight, proj_bias, "
            "mask=None, need_weights=True, average_attn_weights=True, mask_type=None",
            Same, multi_head_attention);
  table.add("_transformer_encoder_layer_fwd",
            "src, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias, use_gelu, "
            "norm_first, eps, norm_weight_1, norm_bias_1, norm_weight_2, norm_bias_2, "
            "ffn_weight_1, ffn_bias_1, ffn_weight_2, ffn_bias_2, mask=None, mask_type=None",
            Same, encoder_layer);
}

}  // namespace firesteel::aten
