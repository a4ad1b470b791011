#include "frontends/aten/scalar_formulas.h"

#include <algorithm>

#include "passes/rewrite/simplify.h"

namespace firesteel::aten {
namespace {

// A reduction is written out, and a kernel holds several copies of the formulas.
constexpr std::int64_t kLongestReduction = 64;
constexpr std::size_t kMostNodes = 8192;

}  // namespace

ScalarFormulas::ScalarFormulas(Graph& outer)
    : outer_(outer),
      first_check_(outer.checks.size()),
      first_node_(static_cast<NodeId>(outer.nodes.size())) {}

Value ScalarFormulas::add_argument(DType dtype) {
  const Value argument = add_node(outer_, Primitive::Input, {}, {dtype, {}}, InputAttributes{-1});
  depends_on_arguments(argument.id);
  depends_.back() = true;
  elements_[{argument.id, {}}] = input(inner_, {dtype, {}});
  return argument;
}

void ScalarFormulas::add_output(Value result) {
  Value checked = element(result.id, {});
  std::vector<NodeId>& checks = outer_.checks;
  const auto taken =
      std::stable_partition(checks.begin() + static_cast<std::ptrdiff_t>(first_check_),
                            checks.end(), [&](NodeId id) { return !depends_on_arguments(id); });
  for (const NodeId id : std::span(taken, checks.end())) {
    const Node& node = outer_.nodes[id];
    const int rank = node.type.rank();
    support(node.primitive == Primitive::Check,
            text("{} in a function of scores", outer_.sources[node.source]));
    const Value holds = combine(node.operands[1], Primitive::Minimum, axis_range(0, rank),
                                Values(rank, position(0)));
    inner_.set_source(outer_.sources[node.source]);
    const auto& [fault, message] = node.get<CheckAttributes>();
    checked = check(checked, holds, fault, message);
  }
  checks.erase(taken, checks.end());
  output(checked);
}

ScalarFormulas::Finished ScalarFormulas::finish() && {
  return {rewrite::simplify(inner_), std::move(captured_)};
}

bool ScalarFormulas::depends_on_arguments(NodeId id) {
  const auto is_marked = [&](NodeId other) {
    return other >= first_node_ && depends_[other - first_node_];
  };
  for (auto next = first_node_ + std::ssize(depends_); next <= id; ++next)
    depends_.push_back(std::ranges::any_of(outer_.nodes[next].operands, is_marked));
  return is_marked(id);
}

// Constants and positions are not, even behind views, so that index arithmetic sees through them.
bool ScalarFormulas::is_in_memory(NodeId id) {
  if (depends_on_arguments(id)) return false;
  while (facts(outer_.nodes[id].primitive).family == Family::View)
    id = outer_.nodes[id].operands[0];
  const Primitive primitive = outer_.nodes[id].primitive;
  return primitive != Primitive::Constant && primitive != Primitive::Iota &&
         primitive != Primitive::SizeValue;
}

Value ScalarFormulas::position(const Size& size) {
  return size.is_constant() ? constant(inner_, {DType::Int64, {}}, size.constant())
                            : size_value(inner_, size);
}

Value ScalarFormulas::element(NodeId id, const Values& index) {
  std::pair<NodeId, std::vector<NodeId>> key{id, {}};
  for (const Value part : index) key.second.push_back(part.id);
  if (const auto found = elements_.find(key); found != elements_.end()) return found->second;
  support(inner_.nodes.size() < kMostNodes, "so long a function of scores");
  return elements_[key] = is_in_memory(id) ? read_captured(id, index) : compute(id, index);
}

Value ScalarFormulas::compute(NodeId id, const Values& index) {
  const Node& node = outer_.nodes[id];
  const auto elements_from = [&](std::size_t first) {
    Values values;
    for (const NodeId operand : std::span(node.operands).subspan(first))
      values.push_back(element(operand, index));
    inner_.set_source(outer_.sources[node.source]);
    return values;
  };
  if (is_gradient_mark(node.primitive) || is_materialized(node))
    return element(node.operands[0], index);
  if (facts(node.primitive).family == Family::View)
    return element(node.operands[0], index_through_view(node, index));
  if (facts(node.primitive).family == Family::Elementwise ||
      node.primitive == Primitive::Constant || node.primitive == Primitive::SizeValue) {
    return add_node(inner_, node.primitive, elements_from(0), {node.type.dtype, {}},
                    node.attributes);
  }
  switch (node.primitive) {
    case Primitive::Iota: return index[0];
    case Primitive::Gather: return element(node.operands[0], elements_from(1));
    case Primitive::Concatenate: return choose_piece(node, index);
    case Primitive::Reduce: {
      const auto& [axes, combiner] = node.get<ReduceAttributes>();
      return combine(node.operands[0], combiner, axes, index);
    }
    default:
      fail(ErrorKind::Unsupported, "{} in a function of scores is not supported",
           outer_.sources[node.source]);
  }
}

Value ScalarFormulas::read_captured(NodeId id, const Values& index) {
  const auto [entry, is_new] = inputs_.try_emplace(id);
  if (is_new) {
    entry->second = input(inner_, outer_.nodes[id].type);
    captured_.push_back({&outer_, id});
  }
  return index.empty() ? entry->second : gather(entry->second, index);
}

Values ScalarFormulas::index_through_view(const Node& view, const Values& index) {
  const Shape& shape = outer_.nodes[view.operands[0]].type.shape;
  if (view.primitive == Primitive::Reshape)
    return index_through_reshape(shape, view.type.shape, index);
  Values below = index;
  if (const auto* window = std::get_if<WindowAttributes>(&view.attributes)) {
    below[window->axis] =
        index[window->axis] * position(window->step) + index.back() * position(window->dilation);
    below.pop_back();
    return below;
  }
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (const auto* permutation = std::get_if<PermuteAttributes>(&view.attributes)) {
      below[permutation->order[axis]] = index[axis];
    } else if (const auto* region = std::get_if<RegionAttributes>(&view.attributes)) {
      below[axis] = position(region->starts[axis]) + index[axis] * position(region->steps[axis]);
    } else if (shape[axis] == 1) {
      below[axis] = position(0);
    }
  }
  return below;
}

// Most reshapes only add or drop axes of size 1, which needs no division.
Values ScalarFormulas::index_through_reshape(const Shape& from, const Shape& to,
                                             const Values& index) {
  Values below(from.size(), position(0));
  const auto long_axes = [](const Shape& shape) {
    Axes axes = axis_range(0, static_cast<int>(shape.size()));
    std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
    return axes;
  };
  const Axes old_axes = long_axes(from);
  const Axes new_axes = long_axes(to);
  if (std::ranges::equal(old_axes, new_axes, [&](int a, int b) { return from[a] == to[b]; })) {
    for (std::size_t i = 0; i < old_axes.size(); ++i) below[old_axes[i]] = index[new_axes[i]];
    return below;
  }
  Value offset = position(0);
  for (const int axis : new_axes) offset = offset * position(to[axis]) + index[axis];
  const Shape strides = contiguous_strides(from);
  for (const int axis : old_axes)
    below[axis] = fmod(offset / position(strides[axis]), position(from[axis]));
  return below;
}

Value ScalarFormulas::combine(NodeId id, Primitive combiner, Axes axes, Values index) {
  if (axes.empty()) return element(id, index);
  const Type& type = outer_.nodes[id].type;
  const Size count = count_along({&outer_, id}, axes);
  support(count.is_constant() && count.constant() <= kLongestReduction,
          text("a reduction of more than {} numbers in a function of scores", kLongestReduction));
  const int axis = axes.back();
  axes.pop_back();
  Value total = constant(inner_, {type.dtype, {}}, identity_of(combiner, type.dtype));
  for (std::int64_t i = 0; count != 0 && i < type.shape[axis].constant(); ++i) {
    index[axis] = position(i);
    total = elementwise(combiner, {total, combine(id, combiner, axes, index)});
  }
  return total;
}

// Each piece is read at its nearest element.
Value ScalarFormulas::choose_piece(const Node& concatenation, Values index) {
  const int axis = concatenation.get<AxisAttributes>().axis;
  const Value wanted = index[axis];
  Value chosen = constant(inner_, {concatenation.type.dtype, {}}, std::int64_t{0});
  Size start = 0;
  for (const NodeId piece : concatenation.operands) {
    const Size& length = outer_.nodes[piece].type.shape[axis];
    if (length == 0) continue;
    index[axis] = clamp(wanted - position(start), 0, position(length - 1));
    chosen = where(wanted >= position(start), element(piece, index), chosen);
    start = start + length;
  }
  return chosen;
}

}  // namespace firesteel::aten
