#include "ir/graph/block_attention.h"

#include <utility>
#include <vector>

namespace firesteel {

Value block_attention(Value query, Value key, Value value, Value kinds,
                      std::span<const Value> captured, double scale, AttentionBlocks blocks) {
  Shape shape = query.shape();
  shape.back() = key.size(key.rank() - 2);
  std::vector operands = {query, key, value, broadcast(kinds, shape_of_kinds(shape, blocks))};
  operands.insert(operands.end(), captured.begin(), captured.end());
  shape.back() = value.shape().back() + (blocks.gives_log_total ? 1 : 0);
  return add_node(*query.graph, Primitive::Attention, operands, {query.dtype(), std::move(shape)},
                  AttentionAttributes{.scale = scale, .blocks = std::move(blocks)});
}

Shape shape_of_kinds(Shape scores, const AttentionBlocks& blocks) {
  Size& queries = scores.at(scores.size() - 2);
  queries = ceil_divide(queries, blocks.queries);
  scores.back() = ceil_divide(scores.back(), blocks.keys);
  return scores;
}

const AttentionBlocks* blocks_in(const Attributes& attributes) {
  const auto* const attention = std::get_if<AttentionAttributes>(&attributes);
  return attention != nullptr && attention->blocks ? &*attention->blocks : nullptr;
}

}  // namespace firesteel
