#include "passes/rewrite/fold_scales.h"

#include <unordered_map>

#include "passes/rewrite/frozen.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

constexpr int kChannelAxis = 1;

// convolution + bias, in the new graph.
struct BiasedConvolution {
  Value convolution;
  std::optional<Value> bias;  // Of size 1 on every axis but the channels.
};

BiasedConvolution scaled(const BiasedConvolution& sum, Value scale) {
  Graph& graph = *scale.graph;
  Node node = sum.convolution.node();
  Shape for_filters(scale.rank(), 1);
  for_filters[0] = scale.size(kChannelAxis);
  graph.current_source = node.source;
  node.operands[1] = (Value{&graph, node.operands[1]} * reshape(scale, for_filters)).id;
  return {{&graph, graph.add(std::move(node))},
          sum.bias ? std::optional(*sum.bias * scale) : std::nullopt};
}

BiasedConvolution shifted(const BiasedConvolution& sum, Value shift) {
  return {sum.convolution, sum.bias ? *sum.bias + shift : shift};
}

class ScaleFolder {
 public:
  explicit ScaleFolder(const Graph& graph)
      : old_(graph), frozen_(frozen_nodes(graph)), uses_(count_uses(graph)) {}

  std::optional<Value> rewrite(NodeId id, std::span<const Value> operands) {
    const Node& node = old_.nodes[id];
    const Primitive primitive = node.primitive;
    const bool commutes = primitive == Primitive::Add || primitive == Primitive::Multiply;
    if (!commutes && primitive != Primitive::Subtract) return std::nullopt;
    for (int side = 0; side < (commutes ? 2 : 1); ++side) {
      const auto sum = as_biased_convolution(node.operands[side], operands[side]);
      if (!sum) continue;
      const auto term = per_channel(node.operands[1 - side], operands[1 - side]);
      if (!term) continue;
      const BiasedConvolution folded = primitive == Primitive::Multiply
                                           ? scaled(*sum, *term)
                                           : shifted(*sum, commutes ? *term : -*term);
      folded_.emplace(id, folded);
      return folded.bias ? folded.convolution + *folded.bias : folded.convolution;
    }
    return std::nullopt;
  }

 private:
  std::optional<BiasedConvolution> as_biased_convolution(NodeId id, Value copy) const {
    if (uses_[id] != 1) return std::nullopt;
    if (const auto found = folded_.find(id); found != folded_.end()) return found->second;
    const Node& node = old_.nodes[id];
    if (node.primitive != Primitive::Convolution || !frozen_[node.operands[1]]) return std::nullopt;
    return BiasedConvolution{copy};
  }

  // The operand without its broadcast, if it is frozen and varies only over the channels.
  std::optional<Value> per_channel(NodeId id, Value copy) const {
    if (old_.nodes[id].primitive == Primitive::Broadcast) {
      id = old_.nodes[id].operands[0];
      copy.id = copy.node().operands[0];
    }
    const Node& node = old_.nodes[id];
    if (!frozen_[id] || node.primitive == Primitive::Constant) return std::nullopt;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      if (axis != kChannelAxis && node.type.shape[axis] != 1) return std::nullopt;
    }
    return copy;
  }

  const Graph& old_;
  std::vector<bool> frozen_;
  std::vector<int> uses_;
  std::unordered_map<NodeId, BiasedConvolution> folded_;  // By old node.
};

}  // namespace

Graph fold_scales(const Graph& graph) {
  ScaleFolder folder(graph);
  return rebuild(graph, [&](Graph&, NodeId id, std::span<const Value> operands) {
    return folder.rewrite(id, operands);
  });
}

}  // namespace firesteel::rewrite
