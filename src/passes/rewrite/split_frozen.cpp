#include "passes/rewrite/split_frozen.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/graph/print.h"
#include "ir/graph/quantized_weights.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

// A value may be this many times as large as its largest source, or small enough not to matter,
// like a table of position biases.
constexpr std::int64_t kMostGrowth = 4;
constexpr std::int64_t kNegligibleBytes = std::int64_t{2} << 20;

std::int64_t bytes_of(const Node& node) {
  return product(node.type.shape).constant() * byte_size(node.type.dtype);
}

// For each frozen node, the bytes of the largest frozen input that it depends on; 0 if none.
std::vector<std::int64_t> largest_sources(const Graph& graph, const std::vector<bool>& frozen) {
  std::vector<std::int64_t> largest(graph.nodes.size());
  for (std::size_t id = 0; id < largest.size(); ++id) {
    if (!frozen[id]) continue;
    const Node& node = graph.nodes[id];
    if (node.primitive == Primitive::Input) largest[id] = bytes_of(node);
    for (const NodeId operand : node.operands)
      largest[id] = std::max(largest[id], largest[operand]);
  }
  return largest;
}

bool is_worth_storing(const Graph& graph, const Node& node, std::int64_t source_bytes) {
  const Family family = facts(node.primitive).family;
  if (source_bytes == 0 || family == Family::Source || family == Family::View) return false;
  if (node.has_several_results()) return false;
  const bool only_retypes =
      node.primitive == Primitive::Cast || node.primitive == Primitive::Bitcast;
  if (only_retypes && bytes_of(node) >= bytes_of(graph.nodes[node.operands[0]])) return false;
  return bytes_of(node) <= std::max(kMostGrowth * source_bytes, kNegligibleBytes);
}

std::vector<NodeId> choose_stored(const Graph& graph, const std::vector<bool>& frozen,
                                  std::span<const NodeId> must_store) {
  const std::vector<std::int64_t> source_bytes = largest_sources(graph, frozen);
  const std::vector<bool> dequantizes = dequantizing_nodes(graph);
  std::vector<bool> forced(graph.nodes.size());
  for (const NodeId id : must_store) forced[id] = graph.nodes[id].primitive != Primitive::Input;
  std::vector<bool> read_by_main(graph.nodes.size());
  for (const NodeId root : graph.roots()) read_by_main[root] = true;

  std::vector<NodeId> stored;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    if (!read_by_main[id]) continue;
    const Node& node = graph.nodes[id];
    if (frozen[id] && (forced[id] || is_materialized(node) ||
                       (!dequantizes[id] && is_worth_storing(graph, node, source_bytes[id])))) {
      stored.push_back(id);
    } else {
      for (const NodeId operand : node.operands) read_by_main[operand] = true;
    }
  }
  std::ranges::reverse(stored);
  return stored;
}

// The graph that computes `root` alone, numbered depth first so that only its structure shows.
Graph extract(const Graph& graph, NodeId root, std::vector<int>& sources) {
  Graph part;
  std::unordered_map<NodeId, NodeId> copies;
  std::vector<std::pair<NodeId, std::size_t>> path = {{root, 0}};
  while (!path.empty()) {
    const NodeId id = path.back().first;
    const Node& node = graph.nodes[id];
    if (path.back().second < node.operands.size()) {
      const NodeId operand = node.operands[path.back().second++];
      if (!copies.contains(operand)) path.emplace_back(operand, 0);
      continue;
    }
    path.pop_back();
    const NodeId copy_id = copies[id] = static_cast<NodeId>(part.nodes.size());
    Node& copy = part.nodes.emplace_back(node);
    copy.source = 0;
    for (NodeId& operand : copy.operands) operand = copies.at(operand);
    if (node.primitive == Primitive::Input) {
      sources.push_back(static_cast<int>(node.get<InputAttributes>().position));
      copy.attributes = InputAttributes{std::ssize(part.inputs)};
      part.inputs.push_back({copy_id, graph.inputs[sources.back()].strides, true});
    }
  }
  return part;
}

Graph make_main(Graph graph, std::span<const NodeId> stored) {
  for (const NodeId id : stored) {
    Node& node = graph.nodes[id];
    node = {
        Primitive::Input, {}, node.type, InputAttributes{std::ssize(graph.inputs)}, node.source};
    graph.inputs.push_back({id, contiguous_strides(node.type.shape), true});
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace

Graph graph_of_frozen(Graph graph, std::span<const NodeId> values) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  graph.outputs.clear();
  graph.updates.clear();
  graph.checks.clear();
  graph.conditions.clear();
  graph.parameter_count = 0;
  graph.found_count = 0;
  for (Input& input : graph.inputs) {
    if (frozen[input.node]) continue;
    graph.nodes[input.node].type.shape.clear();
    input = {input.node};
  }
  for (const NodeId id : values) output({&graph, id});
  return remove_dead_nodes(std::move(graph));
}

Split split_frozen(const Graph& graph, std::span<const NodeId> must_store) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  const std::vector<NodeId> stored = choose_stored(graph, frozen, must_store);
  Split split{make_main(graph, stored), graph_of_frozen(graph, stored)};
  for (const NodeId id : stored) {
    split.recipes.push_back(to_string(extract(graph, id, split.sources.emplace_back())));
  }
  return split;
}

}  // namespace firesteel::rewrite
