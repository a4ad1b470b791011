#include "harness/shrink.h"

#include <algorithm>

#include "ir/graph/print.h"
#include "ir/reference/evaluate.h"

namespace firesteel::harness {
namespace {

Example without_dead_nodes(const Example& example) {
  const Graph& graph = example.graph;
  std::vector<bool> live(graph.nodes.size());
  for (const NodeId root : graph.roots()) live[root] = true;
  for (const Update& update : graph.updates) live[graph.inputs[update.input].node] = true;
  for (std::size_t id = live.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : graph.nodes[id].operands) live[operand] = true;
  }
  Example kept = example;
  kept.graph.nodes.clear();
  kept.graph.inputs.clear();
  for (Call& call : kept.calls) call.inputs.clear();
  std::vector<NodeId> moved(live.size());
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    Node node = graph.nodes[id];
    moved[id] = static_cast<NodeId>(kept.graph.nodes.size());
    for (NodeId& operand : node.operands) operand = moved[operand];
    if (node.primitive == Primitive::Input) {
      const std::int64_t old = node.get<InputAttributes>().position;
      node.attributes = InputAttributes{std::ssize(kept.graph.inputs)};
      kept.graph.inputs.push_back({moved[id], graph.inputs[old].strides, graph.inputs[old].frozen});
      for (std::size_t i = 0; i < kept.calls.size(); ++i) {
        kept.calls[i].inputs.push_back(example.calls[i].inputs[old]);
      }
    }
    kept.graph.nodes.push_back(std::move(node));
  }
  for (Output& output : kept.graph.outputs) output.node = moved[output.node];
  for (NodeId& check : kept.graph.checks) check = moved[check];
  for (Update& update : kept.graph.updates) {
    const Node& target = kept.graph.nodes[moved[graph.inputs[update.input].node]];
    update = {static_cast<int>(target.get<InputAttributes>().position), moved[update.node]};
  }
  return kept;
}

void make_only_root(Graph& graph, NodeId id) {
  graph.outputs.clear();
  graph.updates.clear();
  graph.checks.clear();
  output({&graph, id});
}

void turn_into_input(Example& example, NodeId id) {
  Graph& graph = example.graph;
  Graph part = graph;
  make_only_root(part, id);
  for (Call& call : example.calls) {
    call.inputs.push_back(evaluate(part, call.inputs, call.parameters).outputs[0]);
  }
  Node& node = graph.nodes[id];
  node = {Primitive::Input, {}, node.type, InputAttributes{std::ssize(graph.inputs)}};
  graph.inputs.push_back({id, contiguous_strides(node.type.shape)});
}

using Change = std::function<void(Example&)>;

// The boldest come first.
std::vector<Change> changes_to(const Example& example) {
  const Graph& graph = example.graph;
  std::vector<Change> changes;
  const auto for_each = [&](const auto& items, auto change) {
    for (int i = 0; i < std::ssize(items); ++i) {
      changes.emplace_back([=](Example& smaller) { change(smaller, i); });
    }
  };
  const auto erase = [](auto& items, int i) { items.erase(items.begin() + i); };
  for_each(example.calls, [](Example& x, int i) { x.calls = {x.calls[i]}; });
  if (graph.roots().size() > 1) {
    for_each(graph.outputs, [=](Example& x, int i) { erase(x.graph.outputs, i); });
    for_each(graph.updates, [=](Example& x, int i) { erase(x.graph.updates, i); });
    for_each(graph.checks, [=](Example& x, int i) { erase(x.graph.checks, i); });
  }
  for_each(graph.nodes, [](Example& x, int i) {
    if (!x.graph.nodes[i].has_several_results()) make_only_root(x.graph, i);
  });
  for_each(graph.nodes, [](Example& x, int i) {
    const auto id = static_cast<NodeId>(x.graph.nodes.size()) - 1 - i;
    const Node& node = x.graph.nodes[id];
    if (!node.operands.empty() && !node.has_several_results()) turn_into_input(x, id);
  });
  for_each(graph.inputs, [](Example& x, int i) { x.graph.inputs[i].frozen = false; });
  for_each(graph.inputs, [](Example& x, int i) {
    Input& input = x.graph.inputs[i];
    input.strides = contiguous_strides(x.graph.nodes[input.node].type.shape);
  });
  for_each(graph.outputs, [](Example& x, int i) {
    Output& output = x.graph.outputs[i];
    output.strides = contiguous_strides(x.graph.nodes[output.node].type.shape);
  });
  return changes;
}

}  // namespace

Example shrink(Example example, const std::function<bool(const Example&)>& fails) {
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (const Change& change : changes_to(example)) {
      Example smaller = example;
      change(smaller);
      smaller = without_dead_nodes(smaller);
      const bool same = smaller.calls.size() == example.calls.size() &&
                        to_string(smaller.graph) == to_string(example.graph);
      if (same || !fails(smaller)) continue;
      example = std::move(smaller);
      shrunk = true;
      break;
    }
  }
  return example;
}

}  // namespace firesteel::harness
