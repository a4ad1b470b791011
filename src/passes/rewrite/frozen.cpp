#include "passes/rewrite/frozen.h"

#include <algorithm>

namespace firesteel::rewrite {
namespace {

bool is_static(const Shape& sizes) { return std::ranges::all_of(sizes, &Size::is_constant); }

}  // namespace

std::vector<bool> frozen_nodes(const Graph& graph) {
  std::vector<bool> frozen(graph.nodes.size(), true);
  for (const Input& input : graph.inputs) {
    frozen[input.node] = input.frozen && is_static(input.strides);
  }
  for (std::size_t id = 0; id < frozen.size(); ++id) {
    const Node& node = graph.nodes[id];
    bool is_fixed =
        frozen[id] && !is_control(node.primitive) &&
        std::ranges::all_of(node.operands, [&](NodeId operand) { return frozen[operand]; });
    if (is_fixed)
      for_each_size(node, [&](const Size& size) { is_fixed = is_fixed && size.is_constant(); });
    frozen[id] = is_fixed;
  }
  return frozen;
}

bool repeats_frozen(const Graph& graph, const std::vector<bool>& frozen, NodeId id) {
  const Node& node = graph.nodes[id];
  return frozen[node.primitive == Primitive::Broadcast ? node.operands[0] : id];
}

}  // namespace firesteel::rewrite
