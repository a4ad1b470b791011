#include "passes/autodiff/partition.h"

#include <algorithm>
#include <utility>

#include "ir/graph/shaping.h"
#include "passes/layout/choose_layouts.h"
#include "passes/rewrite/rebuild.h"

namespace firesteel::autodiff {
namespace {

class Partitioner {
 public:
  Partitioner(const Joint& joint, const CostModel& costs)
      : joint_(joint),
        costs_(costs),
        graph_(joint.graph),
        choice_(choose_saved(joint, costs)),
        reached_(graph_.nodes.size()),
        new_ids_(graph_.nodes.size(), -1) {}

  Passes run() && {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (choice_.is_late[id]) schedule(id);
    }
    for (const Output& gradient : gradients()) schedule(gradient.node);
    std::ranges::sort(handed_over_);
    build_forward();
    build_backward();
    // Both are kept for as long as the model is.
    passes_.forward.nodes.shrink_to_fit();
    passes_.backward.graph.nodes.shrink_to_fit();
    return std::move(passes_);
  }

 private:
  std::span<const Output> gradients() const {
    return std::span(graph_.outputs).subspan(joint_.output_count);
  }

  // Appends `root` to the backward pass, after whatever it needs that is not there yet.
  void schedule(NodeId root) {
    const auto first = std::ssize(order_);
    std::vector<NodeId> pending = {root};
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (reached_[id]) continue;
      reached_[id] = true;
      const Node& node = graph_.nodes[id];
      if (choice_.is_handed_over[id]) {
        handed_over_.push_back(id);
      } else if (node.primitive != Primitive::Input) {
        order_.push_back(id);
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      }
    }
    std::sort(order_.begin() + first, order_.end());
  }

  void build_forward() {
    Graph forward = joint_.forward();
    for (const NodeId id : handed_over_) {
      if (choice_.output_of[id] < 0) output({&forward, id});
    }
    forward = rewrite::remove_dead_nodes(std::move(forward));
    passes_.saved_count = static_cast<int>(forward.outputs.size()) - joint_.output_count;
    if (passes_.saved_count > 0) {
      const std::vector<Shape> strides = loop::natural_output_strides(forward, costs_);
      for (std::size_t i = joint_.output_count; i < strides.size(); ++i)
        forward.outputs[i].strides = strides[i];
    }
    passes_.forward = std::move(forward);
  }

  Value take(NodeId id, const Shape& strides) {
    const Value taken = input(passes_.backward.graph, graph_.nodes[id].type, strides);
    new_ids_[id] = taken.id;
    return taken;
  }

  // Node `id`, by undoing the views that lead from it to its output.
  void take_from_output(NodeId id) {
    const int position = choice_.output_of[id];
    passes_.kept_outputs.push_back(position);
    const Output& kept = graph_.outputs[position];
    Value x = input(passes_.backward.graph, graph_.nodes[kept.node].type, kept.strides);
    for (NodeId at = kept.node; at != id; at = graph_.nodes[at].operands[0]) {
      const Node& view = graph_.nodes[at];
      x = view.primitive == Primitive::Permute
              ? permute(x, shaping::inverse_order(view.get<PermuteAttributes>().order))
              : reshape(x, graph_.nodes[view.operands[0]].type.shape);
    }
    new_ids_[id] = x.id;
  }

  void take_inputs() {
    for (int position = 0; position < joint_.input_count; ++position) {
      const Input& own = graph_.inputs[position];
      if (!reached_[own.node] || choice_.is_handed_over[own.node]) continue;
      passes_.backward.reads.push_back(position);
      take(own.node, own.strides);
    }
    for (const NodeId id : handed_over_) {
      if (choice_.output_of[id] >= 0) take_from_output(id);
    }
    auto saved = passes_.forward.outputs.begin() + joint_.output_count;
    for (const NodeId id : handed_over_) {
      if (choice_.output_of[id] < 0) take(id, (saved++)->strides);
    }
    for (const Input& upstream : std::span(graph_.inputs).subspan(joint_.input_count)) {
      take(upstream.node, upstream.strides);
    }
  }

  void build_backward() {
    Graph& backward = passes_.backward.graph;
    backward.parameter_count = graph_.parameter_count;
    backward.found_count = graph_.found_count;
    backward.sources = graph_.sources;
    take_inputs();
    for (const NodeId id : order_) {
      new_ids_[id] = static_cast<NodeId>(backward.nodes.size());
      for (NodeId& operand : backward.nodes.emplace_back(graph_.nodes[id]).operands)
        operand = new_ids_[operand];
    }
    for (const Output& gradient : gradients())
      backward.outputs.push_back({new_ids_[gradient.node], gradient.strides});
  }

  const Joint& joint_;
  const CostModel& costs_;
  const Graph& graph_;
  Choice choice_;
  std::vector<bool> reached_;
  std::vector<NodeId> order_;  // What the backward pass computes.
  std::vector<NodeId> handed_over_;
  std::vector<NodeId> new_ids_;  // In the backward pass.
  Passes passes_;
};

}  // namespace

Passes partition(const Joint& joint, const CostModel& costs) {
  return Partitioner(joint, costs).run();
}

}  // namespace firesteel::autodiff
