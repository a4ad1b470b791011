// Rules for values that are built from iotas and sizes alone, such as positions and masks. Each
// element of one is a formula in its own index, which the size simplifier can reason about:
//
//   iota(n) >= 0                                   ->   true
//   gather(x, iota(n) + 2)                         ->   slice(x)
//   attention(q, k, v, where(j <= i, 0, -inf))     ->   attention(q, k, v, causal)
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "ir/loop/layout.h"
#include "passes/rewrite/simplifier.h"

namespace firesteel::rewrite {
namespace {

// Formulas are over true integers, while int64 wraps. Tensors have far fewer elements than this, so
// within these limits the two agree.
constexpr std::int64_t kLargestMagnitude = std::int64_t{1} << 40;
constexpr std::int64_t kLargestFactor = std::int64_t{1} << 16;
// Each reshape of a permuted value can double a formula.
constexpr std::size_t kMostMonomials = 8;
// Nodes looked at for one question, which keeps the pass linear.
constexpr int kBudget = 48;

using Index = Shape;

Index counters_over(const Shape& shape) {
  Index index;
  for (const Size& size : shape) {
    index.push_back(size == 1 ? Size(0) : Size::counter(static_cast<int>(index.size()), size));
  }
  return index;
}

// `formula` is in the counters that counters_over gives.
Size formula_at(const Size& formula, const Index& index) {
  return substitute(formula, [&](const Atom& symbol) {
    return symbol.kind == Atom::Kind::Counter ? std::optional(index[symbol.id]) : std::nullopt;
  });
}

bool is_modest(const Size& size) {
  const auto within = [](std::int64_t value) {
    return value >= -kLargestMagnitude && value <= kLargestMagnitude;
  };
  return within(size.constant()) && size.monomials().size() <= kMostMonomials &&
         std::ranges::all_of(size.monomials(), [](const Monomial& term) {
           return std::abs(term.coefficient) <= kLargestFactor;
         });
}

// Where the view `node` finds its element `index` in an operand of `shape`.
Index index_in_operand(const Node& node, const Shape& shape, const Index& index) {
  if (node.primitive != Primitive::Reshape) return loop::index_through_view(node, shape, index);
  Size position;
  for (std::size_t i = 0; i < index.size(); ++i) {
    position = (position * node.type.shape[i]) + index[i];
  }
  Index inner(shape.size());
  const auto outermost = std::ranges::find_if(shape, [](const Size& size) { return size != 1; });
  for (std::ptrdiff_t axis = std::ssize(shape); axis-- > 0;) {
    inner[axis] = axis == outermost - shape.begin() ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return inner;
}

class FormulaFinder {
 public:
  explicit FormulaFinder(const Simplifier& graph) : graph_(graph) {}

  // Element `index` of an int64 node.
  std::optional<Size> value(NodeId id, Index index) {
    const Node* const node = below_views(id, index);
    if (node == nullptr || node->type.dtype != DType::Int64) return std::nullopt;
    const std::optional<Size> found = value_of(*node, index);
    return found && is_modest(*found) ? found : std::nullopt;
  }

  // A formula that is at least zero exactly where the comparison `node` holds.
  std::optional<Size> margin(const Node& node, const Index& index) {
    if (node.primitive != Primitive::Less && node.primitive != Primitive::LessEqual) return {};
    const std::optional<Size> gap = difference(node, index);
    return gap && node.primitive == Primitive::Less ? *gap - 1 : gap;
  }

  // The second operand less the first.
  std::optional<Size> difference(const Node& node, const Index& index) {
    const std::optional<Size> a = value(node.operands[0], index);
    const std::optional<Size> b = a ? value(node.operands[1], index) : std::nullopt;
    return b ? std::optional(*b - *a) : std::nullopt;
  }

  // The first node under `id` that is no view, with `index` made to match.
  const Node* below_views(NodeId id, Index& index) {
    for (; budget_-- > 0; id = graph_[id].operands[0]) {
      const Node& node = graph_[id];
      if (facts(node.primitive).family != Family::View) return &node;
      if (node.primitive == Primitive::Window) break;
      index = index_in_operand(node, graph_[node.operands[0]].type.shape, index);
      if (!std::ranges::all_of(index, is_modest)) break;
    }
    return nullptr;
  }

 private:
  std::optional<Size> value_of(const Node& node, const Index& index) {
    switch (node.primitive) {
      case Primitive::Constant:
        return std::get<std::int64_t>(node.get<ConstantAttributes>().number);
      case Primitive::Iota: return index[0];
      case Primitive::SizeValue: return node.get<SizeValueAttributes>().size;
      case Primitive::Concatenate: return value_of_concatenation(node, index);
      case Primitive::Add:
      case Primitive::Subtract:
      case Primitive::Multiply: break;
      default: return std::nullopt;
    }
    const std::optional<Size> a = value(node.operands[0], index);
    const std::optional<Size> b = a ? value(node.operands[1], index) : std::nullopt;
    if (!b) return std::nullopt;
    if (node.primitive == Primitive::Add) return *a + *b;
    if (node.primitive == Primitive::Subtract) return *a - *b;
    if (!b->is_constant() || std::abs(b->constant()) > kLargestFactor) return std::nullopt;
    return *a * *b;
  }

  // The longest piece's formula, if the others continue it.
  std::optional<Size> value_of_concatenation(const Node& node, const Index& index) {
    const int axis = node.get<AxisAttributes>().axis;
    const auto length = [&](std::size_t i) { return graph_[node.operands[i]].type.shape[axis]; };
    Shape starts = {0};
    std::size_t longest = 0;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      starts.push_back(starts.back() + length(i));
      if (length(i).hint() > length(longest).hint()) longest = i;
    }
    const auto shifted = [&](Index moved, const Size& by) {
      moved[axis] = moved[axis] + by;
      return moved;
    };
    const std::optional<Size> formula =
        value(node.operands[longest], shifted(counters_over(node.type.shape), -starts[longest]));
    if (!formula) return std::nullopt;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (i == longest) continue;
      const Index own = counters_over(graph_[node.operands[i]].type.shape);
      if (value(node.operands[i], own) != formula_at(*formula, shifted(own, starts[i]))) return {};
    }
    return formula_at(*formula, index);
  }

  const Simplifier& graph_;
  int budget_ = kBudget;
};

Simpler decide_comparison(Simplifier& graph, const Node& node) {
  if (graph[node.operands[0]].type.dtype != DType::Int64) return std::nullopt;
  const Index index = counters_over(node.type.shape);
  FormulaFinder finder(graph);
  const auto verdict = [&](bool holds) { return graph.constant(node.type, std::int64_t{holds}); };
  if (node.primitive == Primitive::Equal || node.primitive == Primitive::NotEqual) {
    const std::optional<Size> gap = finder.difference(node, index);
    if (!gap || (*gap != 0 && !provably_different(*gap, 0))) return std::nullopt;
    return verdict((*gap == 0) == (node.primitive == Primitive::Equal));
  }
  const std::optional<Size> margin = finder.margin(node, index);
  if (margin && provably_nonnegative(*margin)) return verdict(true);
  if (margin && provably_less(*margin, 0)) return verdict(false);
  return std::nullopt;
}

// Clamps of positions that are already within their limits.
Simpler decide_extreme(Simplifier& graph, const Node& node) {
  if (node.type.dtype != DType::Int64) return std::nullopt;
  const auto gap = FormulaFinder(graph).difference(node, counters_over(node.type.shape));
  const int larger = node.primitive == Primitive::Maximum ? 1 : 0;
  if (gap && provably_nonnegative(*gap)) return node.operands[larger];
  if (gap && provably_at_most(*gap, 0)) return node.operands[1 - larger];
  return std::nullopt;
}

// A gather is a view if each index is in range and steps evenly along a result axis of its own.
Simpler gather_as_view(Simplifier& graph, const Node& node) {
  const NodeId x = node.operands[0];
  const Shape source = graph[x].type.shape;
  const Shape& shape = node.type.shape;
  const Index counters = counters_over(shape);
  Shape starts;
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    const std::optional<Size> index = FormulaFinder(graph).value(node.operands[axis + 1], counters);
    if (!index || !provably_nonnegative(*index) || !provably_less(*index, source[axis])) return {};
    starts.push_back(*index);
  }
  if (const auto number = graph.known(x)) return graph.constant(node.type, *number);

  Shape steps(source.size(), 1);
  Shape counts(source.size(), 1);
  Shape unstretched(shape.size(), 1);
  std::vector<int> follows(source.size(), -1);
  for (int along = 0; along < std::ssize(shape); ++along) {
    for (std::size_t axis = 0; axis < source.size() && shape[along] != 1; ++axis) {
      if (!depends_on(starts[axis], counters[along])) continue;
      const std::optional<Size> step = stride_along(starts[axis], counters[along]);
      if (!step || !step->is_constant() || follows[axis] >= 0 || unstretched[along] != 1) return {};
      starts[axis] = substitute(starts[axis], counters[along], 0);
      steps[axis] = *step;
      counts[axis] = unstretched[along] = shape[along];
      follows[axis] = along;
    }
  }
  // If the result may be empty, that says nothing about the smaller slice being in range.
  for (std::size_t along = 0; along < shape.size(); ++along) {
    if (unstretched[along] == 1 && !provably_less(0, shape[along])) return std::nullopt;
  }
  Axes order(source.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(follows[axis], axis); });
  const NodeId picked = graph.permute(graph.slice(x, starts, steps, counts), order);
  return graph.broadcast(graph.reshape(picked, unstretched), shape);
}

// Whether `mask`, or its negation if `marks_seen`, is true just for the keys after each query.
bool hides_later_keys(FormulaFinder& finder, NodeId mask, Index index, const Index& counters,
                      bool marks_seen) {
  const Node* test = finder.below_views(mask, index);
  if (test != nullptr && test->primitive == Primitive::Not) {
    return hides_later_keys(finder, test->operands[0], index, counters, !marks_seen);
  }
  const Size seen = counters[counters.size() - 2] - counters.back();
  return test != nullptr && finder.margin(*test, index) == (marks_seen ? seen : -seen - 1);
}

// Causal and without the bias or the mask, attention skips the hidden half and reads neither.
Simpler recognise_causality(Simplifier& graph, const Node& node) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const auto& attributes = node.get<AttentionAttributes>();
  if (attributes.causality != Causality::None || (!attributes.has_bias && !attributes.has_mask)) {
    return std::nullopt;
  }
  const Index counters = counters_over(graph[node.operands[3]].type.shape);
  FormulaFinder finder(graph);
  if (attributes.has_mask) {
    if (attributes.filler != kHidden ||
        !hides_later_keys(finder, node.operands.back(), counters, counters, false)) {
      return std::nullopt;
    }
    Node causal = node;
    causal.operands.pop_back();
    auto& changed = causal.get<AttentionAttributes>();
    changed.causality = Causality::AsMask;
    changed.has_mask = false;
    changed.filler = 0;
    return graph.add(std::move(causal));
  }
  Index index = counters;
  const Node* const choice = finder.below_views(node.operands[3], index);
  if (choice == nullptr || choice->primitive != Primitive::Select) return std::nullopt;
  const bool marks_seen = graph.known(choice->operands[1]) == Number(0.0);
  if (graph.known(choice->operands[marks_seen ? 2 : 1]) != Number(kHidden) ||
      graph.known(choice->operands[marks_seen ? 1 : 2]) != Number(0.0) ||
      !hides_later_keys(finder, choice->operands[0], index, counters, marks_seen)) {
    return std::nullopt;
  }
  Node causal = without_bias(node);
  causal.get<AttentionAttributes>().causality = Causality::AsBias;
  return graph.add(std::move(causal));
}

}  // namespace

Simpler simplify_by_indices(Simplifier& graph, const Node& node) {
  if (is_comparison(node.primitive)) return decide_comparison(graph, node);
  switch (node.primitive) {
    case Primitive::Maximum:
    case Primitive::Minimum: return decide_extreme(graph, node);
    case Primitive::Gather: return gather_as_view(graph, node);
    case Primitive::Attention:
    case Primitive::AttentionGradient: return recognise_causality(graph, node);
    default: return std::nullopt;
  }
}

}  // namespace firesteel::rewrite
