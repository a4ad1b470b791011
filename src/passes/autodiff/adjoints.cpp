#include "passes/autodiff/adjoints.h"

#include <algorithm>
#include <utility>

namespace firesteel::autodiff {
namespace {

using Piece = Adjoints::Piece;

// A padded piece fuses with its reader, but costs a test for each element of the whole.
constexpr std::size_t kMostPadded = 2;

bool is_zero(Value x) {
  return x.node().primitive == Primitive::Constant &&
         as_double(x.node().get<ConstantAttributes>().number) == 0;
}

// The pieces as one value, if they lie side by side along an axis and fill it, as after a split.
std::optional<Value> concatenated(std::vector<Piece> pieces, const Shape& shape) {
  const Shape first = pieces[0].gradient.shape();
  const auto axis = std::ranges::mismatch(first, shape).in1 - first.begin();
  if (axis == std::ssize(shape)) return std::nullopt;
  std::ranges::sort(pieces, {}, [&](const Piece& piece) { return piece.starts[axis].hint(); });
  Shape next(shape.size(), 0);
  std::vector<Value> parts;
  for (const Piece& piece : pieces) {
    Shape expected = shape;
    expected[axis] = piece.gradient.size(axis);
    if (piece.starts != next || piece.steps != Shape(shape.size(), 1) ||
        piece.gradient.shape() != expected) {
      return std::nullopt;
    }
    next[axis] = next[axis] + expected[axis];
    parts.push_back(piece.gradient);
  }
  if (next[axis] != shape[axis]) return std::nullopt;
  return concatenate(parts, static_cast<int>(axis));
}

Value with_pieces(Value x, std::optional<Value> sum, const std::vector<Piece>& pieces) {
  if (const auto whole = concatenated(pieces, x.shape())) return sum ? *sum + *whole : *whole;
  for (const auto& [gradient, starts, steps] : pieces) {
    if (!sum || (pieces.size() <= kMostPadded && steps == Shape(x.rank(), 1))) {
      const Value padded = insert(zero_gradient(x), gradient, starts, steps);
      sum = sum ? *sum + padded : padded;
    } else {
      sum = insert(*sum, slice(*sum, starts, steps, gradient.shape()) + gradient, starts, steps);
    }
  }
  return *sum;
}

}  // namespace

bool passes_gradient(Primitive primitive, int position) {
  if (primitive == Primitive::WithSlopes) return position % 2 == 1;
  return primitive != Primitive::Detach && primitive != Primitive::Bitcast;
}

Value zero_gradient(Value x) {
  return constant(*x.graph, {compute_type(x.dtype()), x.shape()}, 0.0);
}

Adjoints::Adjoints(std::span<const Value> variables, NodeId last)
    : first_(std::ranges::min(variables, {}, &Value::id).id), entries_(last + 1 - first_) {
  Graph* const graph = variables[0].graph;
  for (const Value variable : variables) entries_[variable.id - first_].is_variable = true;
  for (NodeId id = first_; id <= last; ++id) {
    const Node& node = graph->nodes[id];
    if (!is_float(node.type.dtype)) continue;
    Entry& entry = entries_[id - first_];
    entry.wanted = entry.is_variable;
    for (int i = 0; i < std::ssize(node.operands) && !entry.wanted; ++i) {
      entry.wanted = passes_gradient(node.primitive, i) && wants({graph, node.operands[i]});
    }
  }
}

void Adjoints::add(Value x, Value gradient) {
  if (!wants(x)) return;
  // Equal sizes can differ in form, and the rules compare forms.
  gradient = slice(gradient, Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape());
  std::optional<Value>& dense = entries_[x.id - first_].dense;
  if (!dense || is_zero(*dense)) {
    dense = gradient;
  } else if (!is_zero(gradient)) {
    dense = *dense + gradient;
  }
}

void Adjoints::add_to_slice(Value x, Value gradient, Shape starts, Shape steps) {
  if (!wants(x)) return;
  entries_[x.id - first_].pieces.push_back({gradient, std::move(starts), std::move(steps)});
}

void Adjoints::add_at(Value x, Value gradient, std::vector<Value> indices) {
  if (wants(x)) entries_[x.id - first_].scattered.push_back({gradient, std::move(indices)});
}

std::optional<Value> Adjoints::total(Value x) {
  if (!wants(x)) return std::nullopt;
  Entry& entry = entries_[x.id - first_];
  if (!entry.pieces.empty())
    entry.dense = with_pieces(x, entry.dense, std::exchange(entry.pieces, {}));
  for (const auto& [gradient, indices] : std::exchange(entry.scattered, {})) {
    entry.dense =
        scatter(entry.dense ? *entry.dense : zero_gradient(x), gradient, indices, Primitive::Add);
  }
  return entry.dense;
}

}  // namespace firesteel::autodiff
