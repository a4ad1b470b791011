#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/reference/evaluate_elementwise.h"
#include "passes/rewrite/simplifier.h"

namespace firesteel::rewrite {
namespace {

Simpler fold_constants(Simplifier& graph, const Node& node) {
  std::vector<Number> numbers;
  for (const NodeId operand : node.operands) {
    const std::optional<Number> number = graph.known(operand);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  // The fault belongs to the run.
  if (can_fault(node) && as_double(numbers[1]) == 0) return std::nullopt;
  const NodeId datum = node.operands[node.primitive == Primitive::Select ? 1 : 0];
  const Number result =
      evaluate_elementwise(node.primitive, numbers, graph[datum].type.dtype, node.type.dtype);
  // A Number does not keep the bits of a NaN.
  if (node.primitive == Primitive::Bitcast && std::isnan(as_double(result))) return std::nullopt;
  return graph.constant(node.type, result);
}

bool holds_every_value(DType wide, DType narrow) {
  if (narrow == DType::Bool) return true;
  if (is_float(narrow) && !is_float(wide)) return false;
  return byte_size(wide) > byte_size(narrow);
}

Simpler simplify_cast(Simplifier& graph, const Node& node) {
  const Node& operand = graph[node.operands[0]];
  if (operand.type.dtype == node.type.dtype) return node.operands[0];
  if (operand.primitive != node.primitive) return std::nullopt;
  const NodeId origin = operand.operands[0];
  const DType first = graph[origin].type.dtype;
  const bool is_exact =
      node.primitive == Primitive::Bitcast || holds_every_value(operand.type.dtype, first);
  return is_exact && first == node.type.dtype ? Simpler(origin) : std::nullopt;
}

Simpler simplify_select(Simplifier& graph, const Node& node) {
  const NodeId condition = node.operands[0];
  const NodeId chosen = node.operands[1];
  const NodeId other = node.operands[2];
  if (const auto holds = graph.known(condition)) return as_double(*holds) != 0 ? chosen : other;
  if (chosen == other) return chosen;
  if (graph[condition].primitive == Primitive::Not) {
    return graph.add({Primitive::Select, {graph[condition].operands[0], other, chosen}, node.type});
  }
  return std::nullopt;
}

bool commutes(Primitive primitive) {
  return primitive == Primitive::Add || primitive == Primitive::Multiply ||
         primitive == Primitive::And || primitive == Primitive::Or || primitive == Primitive::Xor ||
         primitive == Primitive::Equal || primitive == Primitive::NotEqual;
}

Simpler simplify_float_with_constant(Simplifier& graph, const Node& node, double value) {
  const NodeId x = node.operands[0];
  switch (node.primitive) {
    // Only these zeros leave -0.0 as it is.
    case Primitive::Add: return value == 0 && std::signbit(value) ? Simpler(x) : std::nullopt;
    case Primitive::Subtract: return value == 0 && !std::signbit(value) ? Simpler(x) : std::nullopt;
    case Primitive::Multiply:
    case Primitive::Power: return value == 1 ? Simpler(x) : std::nullopt;
    case Primitive::Divide: {
      int exponent = 0;
      constexpr int kSafeExponent = 120;  // The reciprocal is a normal float32.
      if (std::abs(std::frexp(value, &exponent)) != 0.5 || std::abs(exponent) > kSafeExponent)
        break;
      return graph.add({Primitive::Multiply, {x, graph.constant(node.type, 1 / value)}, node.type});
    }
    default: break;
  }
  return std::nullopt;
}

Simpler simplify_integer_with_constant(Simplifier& graph, const Node& node, std::int64_t value) {
  const NodeId x = node.operands[0];
  const DType dtype = graph[x].type.dtype;
  const bool all_ones = Number(value) == convert(std::int64_t{-1}, dtype);
  const auto x_if = [&](bool holds) { return holds ? Simpler(x) : std::nullopt; };
  switch (node.primitive) {
    case Primitive::Add:
    case Primitive::Subtract:
    case Primitive::Xor:
    case Primitive::ShiftLeft:
    case Primitive::ShiftRight: return x_if(value == 0);
    case Primitive::Multiply: return value == 0 ? node.operands[1] : x_if(value == 1);
    case Primitive::Divide: return x_if(value == 1);
    case Primitive::And: return value == 0 ? node.operands[1] : x_if(all_ones);
    case Primitive::Or: return all_ones ? node.operands[1] : x_if(value == 0);
    case Primitive::Equal: return x_if(dtype == DType::Bool && value == 1);
    case Primitive::NotEqual: return x_if(dtype == DType::Bool && value == 0);
    case Primitive::Check: return x_if(value != 0);
    default: return std::nullopt;
  }
}

Simpler simplify_binary(Simplifier& graph, const Node& node) {
  const NodeId a = node.operands[0];
  const NodeId b = node.operands[1];
  const std::optional<Number> right = graph.known(b);
  if (!right) {
    if (!graph.known(a) || !commutes(node.primitive)) return std::nullopt;
    return graph.add({node.primitive, {b, a}, node.type});
  }
  if (const auto* real = std::get_if<double>(&*right)) {
    return simplify_float_with_constant(graph, node, *real);
  }
  return simplify_integer_with_constant(graph, node, std::get<std::int64_t>(*right));
}

Simpler apply_algebra(Simplifier& graph, const Node& node) {
  switch (node.primitive) {
    case Primitive::Cast:
    case Primitive::Bitcast: return simplify_cast(graph, node);
    case Primitive::Select: return simplify_select(graph, node);
    case Primitive::Negate:
    case Primitive::Not: {
      const Node& operand = graph[node.operands[0]];
      return operand.primitive == node.primitive ? Simpler(operand.operands[0]) : std::nullopt;
    }
    default: return node.operands.size() == 2 ? simplify_binary(graph, node) : std::nullopt;
  }
}

// Along an axis on which no operand varies, the result is computed once.
Simpler sink_broadcasts(Simplifier& graph, const Node& node) {
  const Shape& shape = node.type.shape;
  for (const NodeId operand : node.operands) {
    if (graph[operand].primitive != Primitive::Broadcast && !graph.known(operand)) return {};
  }
  Shape small(shape.size(), 1);
  for (const NodeId operand : node.operands) {
    if (graph.known(operand)) continue;
    const Shape& own = graph[graph[operand].operands[0]].type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (own[axis] != 1) small[axis] = shape[axis];
    }
  }
  // An empty result raises no fault, but its one computed element could.
  if (small == shape || (can_fault(node) && !provably_less(0, product(shape)))) return {};

  Node reduced = node;
  reduced.type.shape = small;
  for (NodeId& operand : reduced.operands) {
    const std::optional<Number> number = graph.known(operand);
    operand = number ? graph.constant({graph[operand].type.dtype, small}, *number)
                     : graph.broadcast(graph[operand].operands[0], small);
  }
  return graph.broadcast(graph.add(std::move(reduced)), shape);
}

}  // namespace

Simpler simplify_elementwise(Simplifier& graph, const Node& node) {
  if (const Simpler folded = fold_constants(graph, node)) return folded;
  if (const Simpler rewritten = apply_algebra(graph, node)) return rewritten;
  return sink_broadcasts(graph, node);
}

}  // namespace firesteel::rewrite
