#include "passes/bounds/formulas.h"

#include <initializer_list>

namespace firesteel::bounds {
namespace {

using enum Primitive;

// A place in the graph, or none once a step has not matched.
struct Cursor {
  const Graph* graph;
  NodeId id;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Cursor& other) const { return id >= 0 && id == other.id; }
  bool is(Primitive primitive) const { return id >= 0 && graph->nodes[id].primitive == primitive; }
  std::optional<double> number() const { return id < 0 ? std::nullopt : constant_at(*graph, id); }

  Cursor in(Primitive primitive, int operand = 0) const {
    return {graph, is(primitive) ? graph->nodes[id].operands[operand] : -1};
  }
  Cursor through(std::initializer_list<Primitive> chain) const {
    Cursor inner = *this;
    for (const Primitive primitive : chain) inner = inner.in(primitive);
    return inner;
  }
  Cursor past(Primitive primitive) const { return is(primitive) ? in(primitive) : *this; }
};

// where(beta x > threshold, x, softplus(beta x) / beta)
bool is_thresholded_softplus(Cursor node) {
  const Cursor test = node.in(Select);
  const Cursor x = node.in(Select, 1);
  const Cursor smooth = node.in(Select, 2);
  const Cursor scaled = test.in(Less, 1);
  if (!(test.in(Less).number() >= 20)) return false;
  if (scaled == x) return smooth.through({Log1p, Exp}) == x;
  const double beta = scaled.in(Multiply, 1).number().value_or(0);
  const bool is_undone =
      smooth.in(Divide, 1).number() == beta || smooth.in(Multiply, 1).number() == 1 / beta;
  const Cursor inner = smooth.is(Divide) ? smooth.in(Divide) : smooth.in(Multiply);
  return scaled.in(Multiply) == x && is_undone && inner.through({Log1p, Exp}) == scaled;
}

// max(a, b) + log1p(exp(-where(a == b, 0, |a - b|)))
bool is_log_add_exp(Cursor node) {
  const Cursor larger = node.in(Add);
  const Cursor gap = node.in(Add, 1).through({Log1p, Exp, Negate});
  const auto has_both = [&](Cursor pair, Primitive primitive) {
    return pair.in(primitive) == larger.in(Maximum) &&
           pair.in(primitive, 1) == larger.in(Maximum, 1);
  };
  return has_both(gap.in(Select), Equal) && gap.in(Select, 1).number() == 0 &&
         has_both(gap.in(Select, 2).in(Abs), Subtract);
}

}  // namespace

std::optional<double> constant_at(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  if (node.primitive != Constant) return std::nullopt;
  return as_double(node.get<ConstantAttributes>().number);
}

bool has_positive_zeros(const Graph& graph, NodeId id) {
  for (;; id = graph.nodes[id].operands[0]) {
    const Node& node = graph.nodes[id];
    switch (node.primitive) {
      case Input:
      case Abs:
      case Exp:
      case Reduce: return combiner_in(node.attributes).value_or(Add) == Add;
      case Add:
      case Subtract:
        if (constant_at(graph, node.operands[0]).value_or(0) != 0) return true;
        if (constant_at(graph, node.operands[1]).value_or(0) != 0) return true;
        break;
      case Multiply:
      case Divide:
        if (node.operands[0] == node.operands[1]) return true;
        if (!(constant_at(graph, node.operands[1]) > 0)) return false;
        break;
      case Sqrt:
      case Cast: break;
      default:
        if (facts(node.primitive).family != Family::View) return false;
    }
  }
}

std::optional<Formula> find_formula(const Graph& graph, NodeId id) {
  const Cursor node{&graph, id};
  if (const Cursor x = node.through({Log1p, Exp})) return Formula{Formula::Softplus, x.id};
  if (const Cursor x = node.through({Log, Add, Exp}); x && node.in(Log).in(Add, 1).number() == 1) {
    return Formula{Formula::LogOfSum, x.id};
  }
  const Cursor divisor = node.in(Divide, 1);
  if (const Cursor x = divisor.through({Add, Exp}); x && divisor.in(Add, 1).number() == 1) {
    return Formula{Formula::Gated, node.in(Divide).id, x.id};
  }
  if (const Cursor x = node.through({Subtract, Minimum});
      x == node.in(Subtract, 1).through({Log1p, Exp, Negate, Abs}) &&
      node.in(Subtract).in(Minimum, 1).number() == 0) {
    return Formula{Formula::LogSigmoid, x.id};
  }
  if (is_log_add_exp(node)) {
    return Formula{Formula::LogAddExp, node.in(Add).in(Maximum).id, node.in(Add).in(Maximum, 1).id};
  }
  if (const Cursor total = node.through({Add, Log}); total.is(Reduce)) {
    const Cursor shifted = total.through({Reduce, Exp});
    if (combiner_in(graph.nodes[total.id].attributes) == Add &&
        shifted.in(Subtract, 1).past(Broadcast) == node.in(Add, 1)) {
      return Formula{Formula::LogSumExp, shifted.in(Subtract).id, total.id};
    }
  }
  if (is_thresholded_softplus(node)) return Formula{Formula::NearlyEqual, node.in(Select, 2).id};
  return std::nullopt;
}

}  // namespace firesteel::bounds
