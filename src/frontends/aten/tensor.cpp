#include "frontends/aten/tensor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "frontends/aten/values.h"
#include "ir/graph/complex.h"

namespace firesteel::aten {
namespace {

using Chain = std::span<const NodeId>;

std::vector<NodeId> chain_between(Value base, Value view) {
  std::vector<NodeId> chain;
  for (; view != base; view.id = view.node().operands[0]) {
    if (view.node().operands.size() != 1) fail(ErrorKind::Internal, "a view is not one");
    chain.push_back(view.id);
  }
  std::ranges::reverse(chain);
  return chain;
}

bool changes_dtype(const Node& view) { return facts(view.primitive).family != Family::View; }

// Such a node only stands in the chain: what is read comes from the handle's real values.
bool opens_complex(const Graph& graph, const Node& view) {
  return is_complex(graph.nodes[view.operands[0]].type.dtype) && !is_complex(view.type.dtype);
}

// PyTorch's lazy conjugation and negation.
bool changes_signs(const Node& view) {
  return view.primitive == Primitive::Not || view.primitive == Primitive::Negate;
}

Value replay(Value x, Chain chain) {
  for (const NodeId id : chain) {
    Node view = x.graph->nodes[id];
    if (opens_complex(*x.graph, view)) {
      const bool is_real = view.primitive == Primitive::RealPart;
      x = view.primitive == Primitive::Bitcast ? as_pairs(x)
                                               : (is_real ? real_part : imaginary_part)(x);
      continue;
    }
    if (view.operands[0] == x.id) {
      x.id = id;
      continue;
    }
    if (!changes_dtype(view)) view.type.dtype = x.dtype();
    view.operands = {x.id};
    x.id = x.graph->add(std::move(view));
  }
  return x;
}

// For views that may show an element twice: the chain, applied to positions, says where to write.
Value scatter_through(Value base, Chain chain, Value contents) {
  support(
      std::ranges::none_of(chain, [&](NodeId id) { return changes_dtype(base.graph->nodes[id]); }),
      "a write through an overlapping view as another dtype");
  const Value places =
      replay(reshape(iota(*base.graph, product(base.shape())), base.shape()), chain);
  return reshape(scatter(flatten(base), contents, {places}), base.shape());
}

Value write_through(Value base, Chain chain, Value contents) {
  if (chain.empty()) return contents;
  const Node view = base.graph->nodes[chain[0]];
  if (view.primitive == Primitive::Broadcast || view.primitive == Primitive::Window) {
    return scatter_through(base, chain, contents);
  }
  const Value part = write_through(replay(base, chain.first(1)), chain.subspan(1), contents);
  switch (view.primitive) {
    case Primitive::Reshape: return reshape(part, base.shape());
    case Primitive::Slice: {
      const auto& [starts, steps] = view.get<RegionAttributes>();
      return insert(base, part, starts, steps);
    }
    case Primitive::Permute: {
      Axes inverse(base.rank());
      for (int axis = 0; axis < base.rank(); ++axis)
        inverse[view.get<PermuteAttributes>().order[axis]] = axis;
      return permute(part, std::move(inverse));
    }
    case Primitive::Negate: return -part;
    case Primitive::Not: return conjugate(part);
    case Primitive::RealPart: return make_complex(part, imaginary_part(base));
    case Primitive::ImaginaryPart: return make_complex(real_part(base), part);
    default:
      if (is_complex(base.dtype()) == is_complex(part.dtype())) return bitcast(part, base.dtype());
      return is_complex(base.dtype()) ? from_pairs(part) : as_pairs(part);
  }
}

// Each run of axes that is contiguous in itself must map onto whole axes of `after`.
std::optional<Shape> reshaped_strides(const Shape& before, const Shape& strides,
                                      const Shape& after) {
  Shape result = contiguous_strides(after);
  if (product(before) == 0) return result;
  int next = static_cast<int>(after.size()) - 1;
  for (int axis = static_cast<int>(before.size()) - 1; axis >= 0;) {
    if (before[axis] == 1) {
      --axis;
      continue;
    }
    const Size& step = strides[axis];
    Size run = 1;
    for (; axis >= 0 && (before[axis] == 1 || strides[axis] == step * run); --axis) {
      run = run * before[axis];
    }
    for (Size taken = 1; taken != run; taken = taken * after[next--]) {
      if (next < 0) return std::nullopt;
      result[next] = step * taken;
    }
  }
  return result;
}

std::optional<Layout> viewed_layout(Layout layout, const Shape& shape, const Node& view) {
  const Shape strides = layout.strides;
  if (view.primitive == Primitive::Reshape) {
    const auto reshaped = reshaped_strides(shape, strides, view.type.shape);
    if (!reshaped) return std::nullopt;
    layout.strides = *reshaped;
  } else if (view.primitive == Primitive::Window) {
    const auto& [axis, step, dilation] = view.get<WindowAttributes>();
    layout.strides[axis] = strides[axis] * step;
    layout.strides.push_back(strides[axis] * dilation);
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.primitive == Primitive::Permute) {
      layout.strides[axis] = strides[view.get<PermuteAttributes>().order[axis]];
    } else if (view.primitive == Primitive::Slice) {
      const auto& [starts, steps] = view.get<RegionAttributes>();
      layout.offset = layout.offset + strides[axis] * starts[axis];
      layout.strides[axis] = strides[axis] * steps[axis];
    } else if (view.primitive == Primitive::Broadcast && shape[axis] == 1) {
      layout.strides[axis] = 0;
    }
  }
  return layout;
}

// For a view of a complex tensor as a real one, or the reverse.
std::optional<Layout> converted_layout(Layout layout, const Node& view) {
  if (is_complex(view.type.dtype)) {
    if (layout.strides.back() != 1) return std::nullopt;
    layout.strides.pop_back();
    for (Size& stride : layout.strides) stride = stride / 2;
    return Layout{layout.strides, layout.offset / 2};
  }
  layout.strides = pairs_strides(layout.strides);
  layout.strides.resize(view.type.rank());
  const int part = view.primitive == Primitive::ImaginaryPart ? 1 : 0;
  return Layout{layout.strides, 2 * layout.offset + part};
}

Tensor make_tensor(std::shared_ptr<Storage> storage, std::vector<NodeId> views, Value value) {
  const Value whole = storage->value;
  return Tensor(std::make_shared<TensorState>(
      TensorState{std::move(storage), std::move(views), value.node().type, {}, value, whole}));
}

}  // namespace

DType Tensor::dtype() const { return state_->type.dtype; }

const Shape& Tensor::shape() const { return state_->type.shape; }

Value Tensor::value() const {
  const Value whole = state_->storage->value;
  if (state_->read_from != whole) {
    state_->value = replay(whole, state_->views);
    state_->read_from = whole;
  }
  return state_->value;
}

bool Tensor::shares_memory_with(const Tensor& other) const {
  return state_->storage == other.state_->storage;
}

Tensor new_tensor(Value value, std::optional<Layout> layout) {
  return make_tensor(
      std::make_shared<Storage>(Storage{value, std::move(layout), value.graph->nodes.size()}), {},
      value);
}

Tensor base_of(const Tensor& tensor) {
  return make_tensor(tensor.state().storage, {}, tensor.state().storage->value);
}

Tensor view_of(const Tensor& base, Value view) {
  std::vector<NodeId> views = base.state().views;
  bool needs_replay = false;
  for (const NodeId id : chain_between(base.value(), view)) {
    views.push_back(id);
    needs_replay = needs_replay || opens_complex(*view.graph, view.graph->nodes[id]);
  }
  const Tensor tensor = make_tensor(base.state().storage, std::move(views), view);
  if (needs_replay) tensor.state().read_from = {};
  return tensor;
}

Value storage_after_write(const Tensor& target, Value contents) {
  return write_through(target.state().storage->value, target.state().views, contents);
}

Value replace_view(Value base, Value view, Value contents) {
  return write_through(base, chain_between(base, view), contents);
}

std::optional<Layout> layout_of(const Tensor& tensor, bool guess) {
  const TensorState& state = tensor.state();
  const Value whole = state.storage->value;
  // Whoever reads such a tensor by its strides alone gets other numbers.
  const auto flips = [&](NodeId id) { return changes_signs(whole.graph->nodes[id]); };
  if (!guess && std::ranges::any_of(state.views, flips)) return std::nullopt;
  if (state.layout) return state.layout;
  const Type* type = &whole.node().type;
  std::optional<Layout> layout = state.storage->layout;
  if (!layout && guess) layout = Layout{contiguous_strides(type->shape), 0};
  for (const NodeId id : state.views) {
    if (!layout) break;
    const Node& view = whole.graph->nodes[id];
    layout = is_complex(type->dtype) == is_complex(view.type.dtype)
                 ? viewed_layout(*layout, type->shape, view)
                 : converted_layout(*layout, view);
    type = &view.type;
  }
  return layout;
}

bool overlaps_itself(const Tensor& tensor) {
  const auto layout = layout_of(tensor, true);
  for (int axis = 0; layout && axis < tensor.rank(); ++axis) {
    if (layout->strides[axis] == 0 && tensor.shape()[axis].hint() > 1) {
      return product(tensor.shape()) != 0;
    }
  }
  return false;
}

}  // namespace firesteel::aten
