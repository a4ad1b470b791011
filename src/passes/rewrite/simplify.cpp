#include "passes/rewrite/simplify.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/rewrite/rebuild.h"
#include "passes/rewrite/simplifier.h"

namespace firesteel::rewrite {
namespace {

Simpler simplify_source(Simplifier& graph, const Node& node) {
  if (node.primitive == Primitive::Iota && node.type.shape[0] == 1) {
    return graph.constant(node.type, std::int64_t{0});
  }
  if (const auto* value = std::get_if<SizeValueAttributes>(&node.attributes);
      value != nullptr && value->size.is_constant()) {
    return graph.constant(node.type, value->size.constant());
  }
  if (node.primitive == Primitive::Literal) {
    const Bytes& data = *node.get<LiteralAttributes>().data;
    const bool is_uniform =
        std::equal(data.begin() + byte_size(node.type.dtype), data.end(), data.begin());
    const Number first = load_number(data.data(), node.type.dtype);
    // A Number does not keep the bits of a NaN.
    if (is_uniform && !std::isnan(as_double(first))) return graph.constant(node.type, first);
  }
  return std::nullopt;
}

Simpler apply_rules(Simplifier& graph, const Node& node) {
  if (node.primitive == Primitive::Constant) return std::nullopt;
  if (is_empty(node.type)) return graph.constant(node.type, std::int64_t{0});
  if (is_gradient_mark(node.primitive)) return node.operands[0];
  if (is_materialized(node)) return std::nullopt;
  Simpler simpler;
  switch (facts(node.primitive).family) {
    case Family::Source: return simplify_source(graph, node);
    case Family::View: return simplify_view(graph, node);
    case Family::Elementwise: simpler = simplify_elementwise(graph, node); break;
    case Family::Other: simpler = simplify_structured(graph, node); break;
  }
  return simpler ? simpler : simplify_by_indices(graph, node);
}

// A check that was folded away would leave its operand to be computed for nothing.
Graph drop_idle_checks(Graph graph) {
  if (graph.checks.empty()) return graph;
  std::vector<bool> may_fault;
  for (const Node& node : graph.nodes) {
    may_fault.push_back(can_fault(node) || std::ranges::any_of(node.operands, [&](NodeId id) {
                          return may_fault[id];
                        }));
  }
  std::vector<NodeId> kept;
  for (const NodeId check : graph.checks) {
    if (may_fault[check]) kept.push_back(check);
    may_fault[check] = false;  // Once is enough.
  }
  graph.checks = std::move(kept);
  return remove_dead_nodes(std::move(graph));
}

}  // namespace

bool is_empty(const Type& type) {
  return std::ranges::any_of(type.shape, [](const Size& size) { return size == 0; });
}

bool can_fault(const Node& node) {
  switch (node.primitive) {
    case Primitive::Check:
    case Primitive::Gather:
    case Primitive::Scatter: return true;
    case Primitive::Attention: return node.get<AttentionAttributes>().blocks.has_value();
    case Primitive::Routine: return !node.get<RoutineAttributes>().faults.empty();
    case Primitive::Divide:
    case Primitive::Remainder: return !is_float(node.type.dtype);
    default: return is_control(node.primitive);
  }
}

NodeId Simplifier::add(Node node) {
  const std::uint64_t hash = hash_computation(node);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (same_computation(graph_.nodes[entry->second], node)) return entry->second;
  }
  // Equal sizes can differ in form, and users rely on the form: only a constant 1 is broadcast.
  const Simpler simpler = apply_rules(*this, node);
  if (simpler && graph_.nodes[*simpler].type == node.type) return *simpler;

  const auto id = static_cast<NodeId>(graph_.nodes.size());
  node.source = graph_.current_source;
  graph_.nodes.push_back(std::move(node));
  by_hash_.emplace(hash, id);
  return id;
}

std::optional<Number> Simplifier::known(NodeId id) const {
  const Node& node = graph_.nodes[id];
  if (node.primitive != Primitive::Constant) return std::nullopt;
  return node.get<ConstantAttributes>().number;
}

NodeId Simplifier::constant(Type type, Number number) {
  number = convert(number, type.dtype);
  return add({Primitive::Constant, {}, std::move(type), ConstantAttributes{number}});
}

NodeId Simplifier::derive(Primitive primitive, std::vector<NodeId> operands, Shape shape,
                          Attributes attributes) {
  const DType dtype = graph_.nodes[operands[0]].type.dtype;
  return add({primitive, std::move(operands), {dtype, std::move(shape)}, std::move(attributes)});
}

NodeId Simplifier::permute(NodeId x, Axes axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(graph_.nodes[x].type.shape[axis]);
  return derive(Primitive::Permute, {x}, std::move(shape), PermuteAttributes{std::move(axes)});
}

NodeId Simplifier::slice(NodeId x, Shape starts, Shape steps, Shape shape) {
  return derive(Primitive::Slice, {x}, std::move(shape),
                RegionAttributes{std::move(starts), std::move(steps)});
}

Graph simplify(const Graph& graph) {
  std::optional<Simplifier> simplifier;
  return drop_idle_checks(
      rebuild(graph, [&](Graph& fresh, NodeId id, std::span<const Value> operands) {
        if (!simplifier) simplifier.emplace(fresh);
        Node node = graph.nodes[id];
        std::ranges::transform(operands, node.operands.begin(), &Value::id);
        return Value{&fresh, simplifier->add(std::move(node))};
      }));
}

}  // namespace firesteel::rewrite
