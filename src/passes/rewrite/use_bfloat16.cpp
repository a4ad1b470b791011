#include "passes/rewrite/use_bfloat16.h"

#include <algorithm>
#include <array>

#include "ir/graph/products.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// A shorter sum gains nothing. Outer products, such as those of positions and frequencies, are also
// where the digits are needed.
constexpr std::int64_t kLeastDepth = 16;
constexpr std::int64_t kLeastColumns = 3;
// With no more rows than this, a product only waits for its right operand, and reads it best where
// it lies.
constexpr std::int64_t kFewRows = 8;

// The view or concatenation `node`, of other operands.
Value with_operands(const Node& node, std::span<const Value> operands) {
  return add_node(*operands[0].graph, node.primitive, operands,
                  {operands[0].dtype(), node.type.shape}, node.attributes);
}

// Rounds where the value is computed, so that its kernel stores it narrow, once for all readers.
Value rounded(Value x) {
  const Node node = x.node();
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
  // The gradient of weights sums along the taps, not along the channels.
  return channels > 1 && channels * taps >= kLeastDepth && (is_frozen || taps <= pixels);
}

}  // namespace

std::optional<Value> before_widening(Value x) {
  const Node node = x.node();
  const bool is_view = facts(node.primitive).family == Family::View;
  if (x.dtype() != DType::Float32 || (!is_view && node.primitive != Primitive::Cast)) return {};
  const Value operand = operand_of(x, 0);
  if (!is_view) return is_half(operand.dtype()) ? std::optional(operand) : std::nullopt;
  const std::optional<Value> narrow = before_widening(operand);
  if (!narrow) return std::nullopt;
  return with_operands(node, {&*narrow, 1});
}

Graph use_bfloat16(const Graph& graph, const std::optional<Dot>& dot, bool may_round) {
  const auto is_bfloat16 = [](const Node& node) { return node.type.dtype == DType::BFloat16; };
  if (!may_round && (!dot || std::ranges::none_of(graph.nodes, is_bfloat16))) return graph;
  const std::vector<bool> frozen = frozen_nodes(graph);
  const auto narrowed = [&](Value x) -> std::optional<Value> {
    if (const std::optional<Value> narrow = before_widening(x)) {
      return narrow->dtype() == DType::BFloat16 ? narrow : std::nullopt;
    }
    return may_round ? std::optional(rounded(x)) : std::nullopt;
  };
  return rebuild(
      graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        if ((node.primitive != Primitive::MatMul && node.primitive != Primitive::Convolution) ||
            node.type.dtype != DType::Float32 || format_in(node.attributes).is_narrow() ||
            frozen[id]) {
          return std::nullopt;
        }
        const bool is_frozen = repeats_frozen(graph, frozen, node.operands[1]);
        if (!is_worth_narrowing(node, operands[1], is_frozen)) return std::nullopt;
        const std::optional<Value> right = narrowed(operands[1]);
        if (!right) return std::nullopt;
        if (!dot) {
          if (!is_frozen || node.primitive != Primitive::MatMul) return std::nullopt;
          return add_node(fresh, node.primitive,
                          std::array{operands[0], cast(*right, DType::Float32)}, node.type,
                          node.attributes);
        }
        const std::optional<Value> left = narrowed(operands[0]);
        if (!left) return std::nullopt;
        return narrow_product(node, *left, *right, *dot);
      });
}

}  // namespace firesteel::rewrite
