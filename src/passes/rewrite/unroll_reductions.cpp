#include "passes/rewrite/unroll_reductions.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/rewrite/rebuild.h"

namespace firesteel::rewrite {
namespace {

constexpr std::int64_t kLongestUnrolled = 4;
// An operand is worth storing apart if each of its elements is read this often.
constexpr std::int64_t kLeastRepeats = 16;

// The formula under a reduction, if it is made of elementwise steps that nothing else reads, on
// operands that are all much repeated.
class Formula {
 public:
  Formula(const Graph& graph, const std::vector<int>& uses, int axis)
      : old_(graph), uses_(uses), axis_(axis) {}

  bool suits(NodeId id, std::int64_t own_uses) const {
    const Node& node = old_.nodes[id];
    if (node.primitive == Primitive::Constant) return true;
    if (node.primitive == Primitive::Broadcast) {
      const Shape& distinct = old_.nodes[node.operands[0]].type.shape;
      return product(node.type.shape).hint() / kLeastRepeats >= product(distinct).hint();
    }
    if (facts(node.primitive).family != Family::Elementwise || uses_[id] != own_uses) return false;
    std::map<NodeId, int> operands;
    for (const NodeId operand : node.operands) ++operands[operand];
    return std::ranges::all_of(operands,
                               [&](const auto& entry) { return suits(entry.first, entry.second); });
  }

  // The formula for one position along the axis.
  Value term(Value x, std::int64_t position) {
    const std::pair key(x.id, position);
    if (const auto found = terms_.find(key); found != terms_.end()) return found->second;
    Node node = x.node();
    node.type.shape[axis_] = 1;
    for (NodeId& id : node.operands) {
      const Value operand{x.graph, id};
      if (node.primitive != Primitive::Broadcast) {
        id = term(operand, position).id;
      } else if (operand.size(axis_) != 1) {
        id = materialize(narrow(operand, axis_, position, 1)).id;
      }
    }
    return terms_[key] = {x.graph, x.graph->add(std::move(node))};
  }

 private:
  const Graph& old_;
  const std::vector<int>& uses_;
  int axis_;
  std::map<std::pair<NodeId, std::int64_t>, Value> terms_;
};

}  // namespace

Graph unroll_reductions(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return rebuild(
      graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) -> std::optional<Value> {
        const Node& node = graph.nodes[id];
        const auto* reduction = std::get_if<ReduceAttributes>(&node.attributes);
        if (reduction == nullptr || reduction->axes.size() != 1 || !is_float(node.type.dtype)) {
          return std::nullopt;
        }
        const int axis = reduction->axes[0];
        const Size length = operands[0].size(axis);
        Formula formula(graph, uses, axis);
        if (!length.is_constant() || length.constant() > kLongestUnrolled ||
            !formula.suits(node.operands[0], 1)) {
          return std::nullopt;
        }
        const Primitive combiner = reduction->combiner;
        Value total = constant(fresh, node.type, identity_of(combiner, node.type.dtype));
        for (std::int64_t position = 0; position < length.constant(); ++position) {
          total = elementwise(combiner, {total, formula.term(operands[0], position)});
        }
        return total;
      });
}

}  // namespace firesteel::rewrite
