#include "passes/rewrite/rebuild.h"

#include <utility>

namespace firesteel::rewrite {
namespace {

void renumber_boundary(Graph& graph, std::span<const NodeId> new_ids) {
  for (Input& input : graph.inputs) input.node = new_ids[input.node];
  for (Output& output : graph.outputs) output.node = new_ids[output.node];
  for (Update& update : graph.updates) update.node = new_ids[update.node];
  for (NodeId& check : graph.checks) check = new_ids[check];
}

}  // namespace

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const NodeId root : graph.roots()) live[root] = true;
  for (const Input& input : graph.inputs) live[input.node] = true;
  for (std::size_t id = live.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : graph.nodes[id].operands) live[operand] = true;
  }
  return live;
}

Graph remove_dead_nodes(Graph graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> new_ids(live.size(), -1);
  NodeId kept = 0;
  for (NodeId id = 0; id < std::ssize(live); ++id) {
    if (!live[id]) continue;
    for (NodeId& operand : graph.nodes[id].operands) operand = new_ids[operand];
    if (kept != id) graph.nodes[kept] = std::move(graph.nodes[id]);
    new_ids[id] = kept++;
  }
  graph.nodes.resize(kept);
  renumber_boundary(graph, new_ids);
  return graph;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const NodeId root : graph.roots()) ++uses[root];
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  return uses;
}

Graph rebuild(const Graph& old, const Rewrite& rewrite) {
  const std::vector<bool> live = live_nodes(old);
  Graph fresh{.parameter_count = old.parameter_count,
              .found_count = old.found_count,
              .conditions = old.conditions,
              .sources = old.sources};
  fresh.nodes.reserve(old.nodes.size());
  fresh.inputs = old.inputs;
  std::vector<NodeId> new_ids(live.size(), -1);
  std::vector<Value> operands;
  for (NodeId id = 0; id < std::ssize(live); ++id) {
    if (!live[id]) continue;
    const Node& node = old.nodes[id];
    operands.clear();
    for (const NodeId operand : node.operands) operands.push_back({&fresh, new_ids[operand]});
    fresh.current_source = node.source;
    const std::optional<Value> rewritten =
        node.primitive == Primitive::Input ? std::nullopt : rewrite(fresh, id, operands);
    if (rewritten) {
      new_ids[id] = rewritten->id;
      continue;
    }
    // It was verified when it was first added.
    new_ids[id] = static_cast<NodeId>(fresh.nodes.size());
    for (NodeId& operand : fresh.nodes.emplace_back(node).operands) operand = new_ids[operand];
  }
  fresh.current_source = 0;
  const std::vector<Output> added = std::exchange(fresh.outputs, old.outputs);
  fresh.updates = old.updates;
  const std::vector<NodeId> added_checks = std::exchange(fresh.checks, old.checks);
  renumber_boundary(fresh, new_ids);
  fresh.outputs.insert(fresh.outputs.end(), added.begin(), added.end());
  fresh.checks.insert(fresh.checks.end(), added_checks.begin(), added_checks.end());
  return remove_dead_nodes(std::move(fresh));
}

}  // namespace firesteel::rewrite
