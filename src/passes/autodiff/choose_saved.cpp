#include "passes/autodiff/choose_saved.h"

#include <algorithm>
#include <utility>

#include "passes/autodiff/min_cut.h"
#include "passes/layout/storage.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::autodiff {
namespace {

// An output takes no more memory, but must not be changed in place once it is relied on.
constexpr std::int64_t kOutputPrice = 1;

std::int64_t typical_count(const Node& node) {
  return std::max<std::int64_t>(product(node.type.shape).hint(), 1);
}

// Whether it takes much more than one look at each element.
bool is_costly(const Node& node) {
  switch (node.primitive) {
    case Primitive::MatMul:
    case Primitive::Convolution:
    case Primitive::Attention:
    case Primitive::AttentionGradient:
    case Primitive::ArgSort:
    case Primitive::Scatter:
    case Primitive::Scan: return true;
    default: return node.primitive >= Primitive::Routine;
  }
}

bool is_never_repeated(const Graph& graph, const Node& node, const CostModel& costs) {
  if (node.primitive != Primitive::Reduce) return is_costly(node);
  return !costs.is_worth_reducing_again(typical_count(graph.nodes[node.operands[0]]),
                                        typical_count(node));
}

// What follows from an upstream, or from costly work that only the gradients need.
std::vector<bool> find_late(const Joint& joint, const std::vector<bool>& in_forward) {
  const Graph& graph = joint.graph;
  std::vector<bool> late(graph.nodes.size());
  for (const Input& upstream : std::span(graph.inputs).subspan(joint.input_count))
    late[upstream.node] = true;
  for (NodeId id = 0; id < std::ssize(late); ++id) {
    const Node& node = graph.nodes[id];
    late[id] = late[id] || (is_costly(node) && !in_forward[id]) ||
               std::ranges::any_of(node.operands, [&](NodeId operand) { return late[operand]; });
  }
  return late;
}

enum class Role : std::uint8_t {
  Free,    // The prices decide.
  Inside,  // Of a checkpoint. It is computed again, whatever that costs.
  Exit,    // Of a checkpoint, after costly work. It is never computed again.
};

std::vector<Role> find_roles(const Joint& joint, const std::vector<bool>& in_forward,
                             const CostModel& costs) {
  const Graph& graph = joint.graph;
  std::vector<int> checkpoint_of(graph.sources.size(), -1);
  for (int i = 0; i < std::ssize(joint.checkpoints); ++i) {
    const auto [first, end] = joint.checkpoints[i];
    for (int source = first; source < end; ++source) checkpoint_of.at(source) = i;
  }
  const auto checkpoint = [&](NodeId id) { return checkpoint_of[graph.nodes[id].source]; };
  const auto is_view = [&](NodeId id) {
    return facts(graph.nodes[id].primitive).family == Family::View;
  };

  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<bool> leaves(count);
  for (const Output& output : std::span(graph.outputs).first(joint.output_count))
    leaves[output.node] = true;
  for (NodeId id = count - 1; id >= 0; --id) {
    if (!in_forward[id]) continue;
    for (const NodeId operand : graph.nodes[id].operands) {
      if (checkpoint(operand) != checkpoint(id) || (leaves[id] && is_view(id)))
        leaves[operand] = true;
    }
  }

  std::vector<Role> roles(count, Role::Free);
  std::vector<bool> follows_costly_work(count);
  for (NodeId id = 0; id < count; ++id) {
    const Node& node = graph.nodes[id];
    if (checkpoint(id) < 0 || node.primitive == Primitive::Input) continue;
    const bool follows = is_never_repeated(graph, node, costs) ||
                         std::ranges::any_of(node.operands, [&](NodeId operand) {
                           return follows_costly_work[operand];
                         });
    if (!leaves[id]) {
      roles[id] = Role::Inside;
      follows_costly_work[id] = follows;
    } else if (follows && !is_view(id)) {
      roles[id] = Role::Exit;
    }
  }
  return roles;
}

std::vector<int> find_outputs(const Joint& joint) {
  std::vector<int> output_of(joint.graph.nodes.size(), -1);
  for (int position = 0; position < joint.output_count; ++position) {
    NodeId id = joint.graph.outputs[position].node;
    const auto is = [&](Primitive primitive) {
      return joint.graph.nodes[id].primitive == primitive;
    };
    while (is(Primitive::Reshape) || is(Primitive::Permute)) id = joint.graph.nodes[id].operands[0];
    if (!is(Primitive::Input)) output_of[id] = position;
  }
  return output_of;
}

std::int64_t price_of(const Node& node, bool is_stored, const CostModel& costs) {
  if (node.has_several_results()) return FlowNetwork::kUncuttable;
  // Only a slice can be smaller than what it shows.
  if (facts(node.primitive).family == Family::View && node.primitive != Primitive::Slice) {
    return FlowNetwork::kUncuttable;
  }
  return costs.price_of_saving(typical_count(node) * byte_size(node.type.dtype), is_stored);
}

}  // namespace

Graph Joint::forward() const {
  Graph part = graph;
  part.inputs.resize(input_count);
  part.outputs.resize(output_count);
  return part;
}

// Each node is an edge from the vertex that its operands enter to the one that its users leave.
Choice choose_saved(const Joint& joint, const CostModel& costs) {
  const Graph& graph = joint.graph;
  const Graph forward = joint.forward();
  const std::vector<bool> stored = loop::choose_storage(forward, costs).stored;
  const std::vector<bool> in_forward = rewrite::live_nodes(forward);
  const std::vector<Role> roles = find_roles(joint, in_forward, costs);
  Choice choice{.is_late = find_late(joint, in_forward), .output_of = find_outputs(joint)};

  const auto count = static_cast<NodeId>(graph.nodes.size());
  const auto entrance = [](NodeId id) { return 2 * id; };
  const auto exit = [](NodeId id) { return (2 * id) + 1; };
  const int source = 2 * count;
  const int sink = source + 1;
  FlowNetwork network(sink + 1);
  const auto tie = [&](int from, int to) { network.connect(from, to, FlowNetwork::kUncuttable); };
  for (NodeId id = 0; id < count; ++id) {
    const Node& node = graph.nodes[id];
    if (choice.is_late[id]) {
      for (const NodeId operand : node.operands) {
        if (!choice.is_late[operand]) tie(exit(operand), sink);
      }
      continue;
    }
    const std::int64_t price =
        roles[id] == Role::Inside ? FlowNetwork::kUncuttable : price_of(node, stored[id], costs);
    network.connect(entrance(id), exit(id), choice.output_of[id] >= 0 ? kOutputPrice : price);
    if (roles[id] == Role::Free ? is_never_repeated(graph, node, costs) : roles[id] == Role::Exit) {
      tie(source, entrance(id));
    } else {
      for (const NodeId operand : node.operands) tie(exit(operand), entrance(id));
    }
  }
  for (const Update& update : graph.updates) tie(source, entrance(graph.inputs[update.input].node));
  for (const Output& gradient : std::span(graph.outputs).subspan(joint.output_count)) {
    tie(exit(gradient.node), sink);
  }

  const std::vector<bool> in_backward = std::move(network).cut(source, sink);
  for (NodeId id = 0; id < count; ++id) {
    choice.is_handed_over.push_back(!choice.is_late[id] && !in_backward[entrance(id)]);
  }
  return choice;
}

}  // namespace firesteel::autodiff
