#include "passes/rewrite/optimize_subgraphs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/graph/control.h"
#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplifier.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/split_frozen.h"

namespace firesteel::rewrite {
namespace {

bool has_subgraphs(const Node& node) { return !subgraphs_in(node.attributes).empty(); }

// What may fault must stay inside, where it runs only if the program gets there.
void thaw_sources_of_faults(Graph& inner) {
  const std::vector<bool> frozen = frozen_nodes(inner);
  std::vector<bool> must_stay(inner.nodes.size());
  for (std::size_t id = inner.nodes.size(); id-- > 0;) {
    const Node& node = inner.nodes[id];
    if (!must_stay[id] && !(frozen[id] && can_fault(node))) continue;
    for (const NodeId operand : node.operands) must_stay[operand] = true;
  }
  for (Input& input : inner.inputs) input.frozen = input.frozen && !must_stay[input.node];
}

// Carried inputs stay, as results stand for them.
void drop_unread_inputs(Graph& inner, std::vector<Value>& operands) {
  const std::vector<int> uses = count_uses(inner);
  std::size_t kept = inner.updates.size();
  for (std::size_t i = kept; i < inner.inputs.size(); ++i) {
    if (uses[inner.inputs[i].node] == 0) continue;
    inner.nodes[inner.inputs[i].node].attributes = InputAttributes{static_cast<std::int64_t>(kept)};
    inner.inputs[kept] = inner.inputs[i];
    operands[kept++] = operands[i];
  }
  inner.inputs.resize(kept);
  operands.resize(kept);
  inner = remove_dead_nodes(std::move(inner));
}

// A stack that nothing reads would still be written. `positions` gets each result's new one.
void drop_unread_results(Node& node, const std::vector<bool>& is_read,
                         std::vector<int>& positions) {
  const auto* const loop = std::get_if<LoopAttributes>(&node.attributes);
  const std::size_t carried = loop != nullptr ? loop->body->updates.size() : 0;
  std::vector<Type> kept;
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    positions.push_back(i < carried || is_read[i] ? static_cast<int>(kept.size()) : -1);
    if (positions.back() >= 0) kept.push_back(node.results[i]);
  }
  change_subgraphs(node.attributes, [&](Graph inner) {
    std::size_t next = carried;
    for (const Output& own : std::exchange(inner.outputs, {})) {
      if (positions[next++] >= 0) inner.outputs.push_back(own);
    }
    return inner;
  });
  node.results = kept.empty() ? std::vector<Type>{{DType::Bool, {}}} : kept;
}

Graph without_unread_results(Graph graph) {
  std::map<NodeId, std::vector<bool>> is_read;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (has_subgraphs(node)) is_read[id].resize(node.results.size());
    if (node.primitive == Primitive::Result && is_read.contains(node.operands[0])) {
      is_read[node.operands[0]][node.get<ResultAttributes>().position] = true;
    }
  }
  std::map<NodeId, std::vector<int>> positions;
  for (const auto& [id, own] : is_read) drop_unread_results(graph.nodes[id], own, positions[id]);
  for (Node& node : graph.nodes) {
    if (node.primitive != Primitive::Result || !positions.contains(node.operands[0])) continue;
    int& position = node.get<ResultAttributes>().position;
    position = positions[node.operands[0]][position];
  }
  return graph;
}

}  // namespace

Graph optimize_subgraphs(Graph graph, const std::function<Graph(const Graph&)>& optimize) {
  if (std::ranges::none_of(graph.nodes, has_subgraphs)) return graph;
  graph = without_unread_results(remove_dead_nodes(std::move(graph)));
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rebuild(
      graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        Node node = graph.nodes[id];
        if (!has_subgraphs(node)) return std::nullopt;
        const bool is_loop = node.primitive == Primitive::Loop;
        std::size_t next = is_loop ? 0 : 1;
        std::vector<NodeId> new_operands;
        if (!is_loop) new_operands.push_back(operands[0].id);
        change_subgraphs(node.attributes, [&](const Graph& original) {
          Graph inner = simplify(original);
          std::vector<Value> own;
          for (Input& input : inner.inputs) {
            input.frozen =
                is_loop ? own.size() >= inner.updates.size() : frozen[node.operands[next]];
            own.push_back(operands[next++]);
          }
          thaw_sources_of_faults(inner);
          Split split = split_frozen(optimize(inner));
          for (const Value value : inline_graph(fresh, split.prepare, own))
            own.push_back(materialize(value));
          drop_unread_inputs(split.main, own);
          for (const Value value : own) new_operands.push_back(value.id);
          return std::move(split.main);
        });
        node.operands = std::move(new_operands);
        return Value{&fresh, fresh.add(std::move(node))};
      });
}

}  // namespace firesteel::rewrite
