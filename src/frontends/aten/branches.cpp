#include "frontends/aten/branches.h"

#include <algorithm>
#include <utility>

#include "frontends/aten/context.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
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

Argument choose_result(Value predicate, const Argument& if_true, const Argument& if_false) {
  const Term a = to_term(*predicate.graph, if_true);
  const Term b = to_term(*predicate.graph, if_false);
  support(a.is_number == b.is_number && a.value.node().type == b.value.node().type,
          "a cond whose branches give different sizes or dtypes");
  const Value chosen = where(predicate, a.value, b.value);
  return a.is_number ? Argument(RunTimeNumber{chosen}) : new_tensor(chosen);
}

}  // namespace

List Branches::record(Value predicate, const Cond& cond) {
  List results = record_branch(predicate, cond, cond.if_true);
  const List others = record_branch(~predicate, cond, cond.if_false);
  predicate.graph->set_source(text("cond at {}", cond.source));
  results.resize(std::min(results.size(), others.size()));
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_none(results[i])) results[i] = choose_result(predicate, results[i], others[i]);
  }
  return results;
}

List Branches::record_branch(Value chosen, const Cond& cond, const Cond::Body& body) {
  const std::optional<Value> outer = std::exchange(taken_, taken_ ? *taken_ & chosen : chosen);
  struct Operand {
    Storage* storage;
    Value outside;
    Value inside;
  };
  std::vector<Operand> operands;
  for (const Argument& argument : cond.operands) {
    const auto* const tensor = std::get_if<Tensor>(&argument);
    Storage* const storage = tensor != nullptr ? tensor->state().storage.get() : nullptr;
    if (storage == nullptr || std::ranges::count(operands, storage, &Operand::storage) > 0)
      continue;
    const Value outside = storage->value;
    // Selecting here keeps a NaN in the idle branch's derivative out of the gradient.
    if (cond.has_gradient && is_float(outside.dtype())) storage->value = where(*taken_, outside, 1);
    operands.push_back({storage, outside, storage->value});
  }

  const auto node_count = [&] { return static_cast<NodeId>(chosen.graph->nodes.size()); };
  const std::size_t position = branches_.size();
  branches_.push_back({taken_->id, node_count(), node_count()});
  List results = body();
  branches_[position].end = node_count();
  taken_ = outer;

  for (Argument& result : results) {
    if (const auto* tensor = std::get_if<Tensor>(&result)) result = new_tensor(tensor->value());
  }
  for (const auto& [storage, outside, inside] : operands) {
    storage->value = storage->value == inside ? outside : where(chosen, storage->value, outside);
  }
  return results;
}

Graph Branches::silenced(Graph graph) const {
  if (branches_.empty()) return graph;
  std::vector<NodeId> guards(graph.nodes.size(), -1);
  for (const Branch& branch : branches_) {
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

}  // namespace firesteel::aten
