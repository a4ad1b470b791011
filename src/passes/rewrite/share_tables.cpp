#include "passes/rewrite/share_tables.h"

#include <algorithm>
#include <map>

#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplify.h"

namespace firesteel::rewrite {
namespace {

using Indices = std::vector<Value>;

// The operand whose elements a node only moves, or widens.
std::optional<NodeId> moved_operand(const Graph& graph, const Node& node, bool may_widen) {
  if (node.primitive == Primitive::Reshape || node.primitive == Primitive::Permute) {
    return node.operands[0];
  }
  if (node.primitive != Primitive::Cast || !may_widen) return std::nullopt;
  const DType narrow = graph.nodes[node.operands[0]].type.dtype;
  const bool widens =
      node.type.dtype == DType::Float32 && is_float(narrow) && byte_size(narrow) == 2;
  return widens ? std::optional(node.operands[0]) : std::nullopt;
}

// Whether it adds constants after the ends of its part, whose elements so keep their indices.
bool is_padding(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Insert ||
      graph.nodes[node.operands[0]].primitive != Primitive::Constant) {
    return false;
  }
  const auto& [starts, steps] = node.get<RegionAttributes>();
  return starts == Shape(starts.size(), 0) && steps == Shape(steps.size(), 1);
}

// From `id` down to the value that it rearranges.
std::vector<NodeId> chain_from(const Graph& graph, NodeId id, bool is_lookup) {
  for (std::vector<NodeId> chain = {id};;) {
    const Node& node = graph.nodes[chain.back()];
    const std::optional<NodeId> next = !is_lookup && is_padding(graph, node)
                                           ? node.operands[1]
                                           : moved_operand(graph, node, is_lookup);
    if (!next) return chain;
    chain.push_back(*next);
  }
}

// Only axes that are split or joined take arithmetic, and only among themselves.
Indices reshaped(const Indices& indices, const Shape& from, const Shape& to) {
  Graph& graph = *indices[0].graph;
  const Value zero = constant(graph, {DType::Int64, {}}, std::int64_t{0});
  Indices result(to.size(), zero);
  for (std::size_t i = 0, j = 0; j < to.size();) {
    const std::size_t first = j;
    Value flat = zero;
    std::int64_t joined = 1;
    std::int64_t split = to[j++].constant();
    while (joined != split) {
      if (joined > split) {
        split *= to[j++].constant();
        continue;
      }
      flat = (flat * from[i].constant()) + indices[i];
      joined *= from[i++].constant();
    }
    for (std::size_t axis = j; --axis > first;) {
      result[axis] = fmod(flat, to[axis].constant());
      flat = flat / to[axis].constant();
    }
    result[first] = flat;
  }
  return result;
}

// The indices in a node's operand of an element of its own, or the other way round.
Indices moved(const Graph& graph, const Node& node, const Indices& indices, bool is_upward) {
  if (node.primitive == Primitive::Reshape) {
    const Shape& below = graph.nodes[node.operands[0]].type.shape;
    return is_upward ? reshaped(indices, below, node.type.shape)
                     : reshaped(indices, node.type.shape, below);
  }
  if (node.primitive != Primitive::Permute) return indices;
  const Axes& order = node.get<PermuteAttributes>().order;
  Indices result = indices;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    is_upward ? result[axis] = indices[order[axis]] : result[order[axis]] = indices[axis];
  }
  return result;
}

// `packing` leads from what is materialized down to the table.
Value look_up(const Graph& graph, std::span<const NodeId> lookup, std::span<const NodeId> packing,
              std::span<const Value> operands) {
  Value table = operands[0];
  Indices indices(operands.begin() + 1, operands.end());
  for (const NodeId id : lookup.first(lookup.size() - 1)) {
    indices = moved(graph, graph.nodes[id], indices, false);
    table = operand_of(table, 0);
  }
  // The product comes later in the graph, so its packing is repeated here, and merged afterwards.
  for (auto id = packing.rbegin() + 1; id != packing.rend(); ++id) {
    const Node& node = graph.nodes[*id];
    indices = moved(graph, node, indices, true);
    std::vector<Value> own = {table};
    if (node.primitive == Primitive::Insert) {
      const Node& filler = graph.nodes[node.operands[0]];
      own.insert(own.begin(),
                 add_node(*table.graph, filler.primitive, {}, filler.type, filler.attributes));
    }
    table = add_node(*table.graph, node.primitive, own, node.type, node.attributes);
  }
  return gather(materialize(table), indices);
}

}  // namespace

Graph share_tables(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  std::map<NodeId, std::vector<NodeId>> packings;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!frozen[id] || !is_materialized(node) || product(node.type.shape) == 0) continue;
    const std::vector<NodeId> chain = chain_from(graph, node.operands[0], false);
    packings.emplace(chain.back(), chain);
  }
  bool has_changed = false;
  const Graph shared = rebuild(
      graph, [&](Graph&, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        // An embedding has checked its indices, so none reaches the padding or another row.
        const Node& node = graph.nodes[id];
        if (node.primitive != Primitive::Gather ||
            !graph.sources[node.source].starts_with("aten.embedding.")) {
          return std::nullopt;
        }
        const std::vector<NodeId> lookup = chain_from(graph, node.operands[0], true);
        const auto packing = packings.find(lookup.back());
        if (packing == packings.end()) return std::nullopt;
        has_changed = true;
        return broadcast(cast(look_up(graph, lookup, packing->second, operands), node.type.dtype),
                         node.type.shape);
      });
  return has_changed ? simplify(shared) : shared;
}

}  // namespace firesteel::rewrite
