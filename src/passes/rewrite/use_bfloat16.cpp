#include "passes/rewrite/use_bfloat16.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/graph/products.h"
#include "ir/graph/quantized_weights.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// A shorter sum gains nothing. Outer products, such as those of positions and frequencies, are also
// where the digits are needed.
constexpr std::int64_t kLeastDepth = 16;
constexpr std::int64_t kLeastColumns = 3;
// Three terms also cost their splitting, and half as much memory again, which few rows wait for.
constexpr double kMostCostOfATerm = 1.0 / 6;
constexpr std::int64_t kLeastRowsForThreeTerms = 64;
// An instruction may sum over so many values, and must not reach into a hidden block.
constexpr std::int64_t kMostKeysAtOnce = 32;
// Shallower attention spends its time on the softmax.
constexpr std::int64_t kLeastDepthOfAHead = 48;
// With no more rows than this, a product only waits for its right operand, and reads it best where
// it lies.
constexpr std::int64_t kFewRows = 8;

// `node`, of other operands.
Value with_operands(const Node& node, std::span<const Value> operands) {
  return add_node(*operands[0].graph, node.primitive, operands,
                  {operands[0].dtype(), node.type.shape}, node.attributes);
}

// Rounds where the value is computed, so that its kernel stores it narrow, once for all readers.
Value rounded(Value x) {
  const Node node = Node(x.node());  // Adding nodes moves them.
  switch (node.primitive) {
    case Primitive::Reshape:
    case Primitive::Permute:
    case Primitive::Broadcast:
    case Primitive::Materialize:
    case Primitive::Concatenate: {
      std::vector<Value> operands(node.operands.size());
      for (int i = 0; i < std::ssize(operands); ++i) operands[i] = rounded(operand_of(x, i));
      return with_operands(node, operands);
    }
    default: return cast(x, DType::BFloat16);
  }
}

bool is_worth_narrowing(const Node& product, Value right, bool is_frozen) {
  const Shape& result = product.type.shape;
  const int rank = right.rank();
  if (product.primitive == Primitive::MatMul) {
    return right.size(rank - 2).hint() >= kLeastDepth && result.back().hint() >= kLeastColumns &&
           (is_frozen || result[rank - 2].hint() > kFewRows);
  }
  const std::int64_t taps = shaping::count_along(right, shaping::axis_range(2, rank)).hint();
  const std::int64_t pixels = firesteel::product(std::span(result).subspan(2)).hint();
  const std::int64_t channels = right.size(1).hint();
  // The gradient of weights has the batch for channels. Only with the taps of a row do they make a
  // run of some length.
  const bool has_runs = is_frozen || taps <= pixels || channels >= kLeastDepth ||
                        product.get<ConvolutionAttributes>().dilations.back() == 1;
  return channels > 1 && channels * taps >= kLeastDepth && has_runs;
}

// x is high + low to 16 digits. An infinity is in `high` alone, so that no term makes a NaN of it.
struct Halves {
  Value high;
  Value finite_high;
  Value low;
};

Halves halves_of(Value x) {
  const Value high = cast(x, DType::BFloat16);
  const Value wide = cast(high, DType::Float32);
  const Value is_finite = abs(wide) < std::numeric_limits<double>::infinity();
  return {high, cast(where(is_finite, wide, 0), DType::BFloat16),
          cast(where(is_finite, x - wide, 0), DType::BFloat16)};
}

// The fourth term, of the two low halves, is below the digits that they hold.
Value in_three_terms(const Node& product, Value left, Value right, const Dot& dot) {
  const auto [left_axis, right_axis] = summed_axes(product);
  const Halves a = halves_of(left);
  Shape distinct = without_broadcast(right).shape();
  for (const int axis : {left_axis, right_axis}) distinct[axis] = right.size(axis);
  const Halves b = halves_of(broadcast(without_broadcast(right), distinct));
  return narrow_product(product, concatenate(std::array{a.high, a.low, a.finite_high}, left_axis),
                        concatenate(std::array{b.high, b.finite_high, b.low}, right_axis), dot);
}

std::optional<Value> narrowed(Value x, bool may_round) {
  if (const std::optional<Value> narrow = before_widening(x)) {
    return narrow->dtype() == DType::BFloat16 ? narrow : std::nullopt;
  }
  return may_round ? std::optional(rounded(x)) : std::nullopt;
}

std::optional<Value> for_instruction(const Node& product, Value x, Value weights, const Dot& dot,
                                     Rounding rounding) {
  const bool is_matmul = product.primitive == Primitive::MatMul;
  const bool may_round = rounding >= (is_matmul ? Rounding::Matrices : Rounding::All);
  const std::optional<Value> left = narrowed(x, may_round);
  const std::optional<Value> right = narrowed(weights, may_round);
  if (left && right) return narrow_product(product, *left, *right, dot);
  if (is_matmul && rounding == Rounding::MatricesInThreeTerms && dot.cost <= kMostCostOfATerm &&
      x.size(x.rank() - 2).hint() >= kLeastRowsForThreeTerms) {
    return in_three_terms(product, x, weights, dot);
  }
  return std::nullopt;
}

std::optional<Value> round_attention(Node node, std::span<const Value> operands, const Dot& dot) {
  const Size depth = operands[0].shape().back();
  if (node.type.dtype != DType::Float32 || !depth.is_constant() ||
      depth.constant() < kLeastDepthOfAHead || depth.constant() % dot.length != 0) {
    return std::nullopt;
  }
  const auto& blocks = node.get<AttentionAttributes>().blocks;
  if (blocks && blocks->keys % kMostKeysAtOnce != 0) return std::nullopt;
  node.get<AttentionAttributes>().instruction = dot.name;
  return add_node(*operands[0].graph, node.primitive, operands, node.type, node.attributes);
}

}  // namespace

std::optional<Value> before_widening(Value x) {
  const Node node = Node(x.node());  // Adding nodes moves them.
  const bool is_view = facts(node.primitive).family == Family::View;
  if (x.dtype() != DType::Float32 || (!is_view && node.primitive != Primitive::Cast)) return {};
  const Value operand = operand_of(x, 0);
  if (!is_view) return is_half(operand.dtype()) ? std::optional(operand) : std::nullopt;
  const std::optional<Value> narrow = before_widening(operand);
  if (!narrow) return std::nullopt;
  return with_operands(node, {&*narrow, 1});
}

Graph use_bfloat16(const Graph& graph, const std::optional<Dot>& dot, Rounding rounding) {
  const auto is_bfloat16 = [](const Node& node) { return node.type.dtype == DType::BFloat16; };
  if (dot ? rounding == Rounding::Exact && std::ranges::none_of(graph.nodes, is_bfloat16)
          : rounding != Rounding::All) {
    return graph;
  }
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if (node.primitive == Primitive::Attention && dot) {
          // Eager rounds the softmax's weights to the dtype of the values too.
          const bool is_narrow = std::ranges::all_of(
              operands.first(3), [](Value x) { return narrowed(x, false).has_value(); });
          return is_narrow || rounding == Rounding::All ? round_attention(node, operands, *dot)
                                                        : std::nullopt;
        }
        if ((node.primitive != Primitive::MatMul && node.primitive != Primitive::Convolution) ||
            node.type.dtype != DType::Float32 || format_in(node.attributes).is_narrow() ||
            frozen[id] || quantized_weights_of(graph, node)) {
          return std::nullopt;
        }
        const bool is_frozen = repeats_frozen(graph, frozen, node.operands[1]);
        if (!is_worth_narrowing(node, operands[1], is_frozen)) return std::nullopt;
        if (dot) return for_instruction(node, operands[0], operands[1], *dot, rounding);
        const std::optional<Value> right = narrowed(operands[1], true);
        if (!right || !is_frozen || node.primitive != Primitive::MatMul) return std::nullopt;
        return with_operands(node, std::array{operands[0], cast(*right, DType::Float32)});
      });
}

}  // namespace firesteel::rewrite
