#include "frontends/pt2/branches.h"

#include <algorithm>
#include <vector>

#include "ir/graph/ops.h"

namespace firesteel::pt2 {
namespace {

// An index that only carries an axis over cannot fault, and must stay recognisable to be cheap.
bool is_iota(Value index) {
  while (facts(index.node().primitive).family == Family::View) index.id = index.node().operands[0];
  return index.node().primitive == Primitive::Iota;
}

void silence(Graph& graph, Node& node, Value taken) {
  const auto operand = [&](std::size_t i) { return Value{&graph, node.operands[i]}; };
  switch (node.primitive) {
    case Primitive::Check: node.operands[1] = (operand(1) | ~taken).id; break;
    case Primitive::Divide:
    case Primitive::Remainder:
      if (is_integer(node.type.dtype)) node.operands[1] = where(taken, operand(1), 1).id;
      break;
    case Primitive::Gather:
    case Primitive::Scatter:
      for (std::size_t i = node.primitive == Primitive::Gather ? 1 : 2; i < node.operands.size();
           ++i) {
        if (!is_iota(operand(i))) node.operands[i] = where(taken, operand(i), 0).id;
      }
      break;
    default: break;
  }
}

}  // namespace

Graph silence_idle_branches(const Graph& graph, std::span<const Branch> branches) {
  std::vector<NodeId> guards(graph.nodes.size(), -1);
  for (const Branch& branch : branches) {
    std::fill(guards.begin() + branch.begin, guards.begin() + branch.end, branch.taken);
  }
  Graph fresh = graph;
  fresh.nodes.clear();
  std::vector<NodeId> new_ids;
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = new_ids[operand];
    fresh.current_source = node.source;
    if (const NodeId guard = guards[new_ids.size()]; guard >= 0) {
      silence(fresh, node, {&fresh, new_ids[guard]});
    }
    new_ids.push_back(static_cast<NodeId>(fresh.nodes.size()));
    fresh.nodes.push_back(std::move(node));
  }
  for (Input& input : fresh.inputs) input.node = new_ids[input.node];
  for (Output& output : fresh.outputs) output.node = new_ids[output.node];
  for (Update& update : fresh.updates) update.node = new_ids[update.node];
  for (NodeId& check : fresh.checks) check = new_ids[check];
  return fresh;
}

}  // namespace firesteel::pt2
