#include "frontends/cpp/layouts.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontends/aten/tensor.h"
#include "ir/reference/array.h"

namespace firesteel::cpp {
namespace {

// The index into `before` of the element of its `view` that has `index`.
Integers index_before(const Node& view, const Shape& before, Integers index) {
  Integers earlier = index;
  earlier.resize(before.size());
  if (view.primitive == Primitive::Reshape) {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      position = (position * view.type.shape[axis].constant()) + index[axis];
    }
    for (std::size_t axis = before.size(); axis-- > 0; position /= before[axis].constant()) {
      earlier[axis] = position % before[axis].constant();
    }
  } else if (view.primitive == Primitive::Window) {
    const auto& [axis, step, dilation] = view.get<WindowAttributes>();
    earlier[axis] = (index[axis] * step.constant()) + (index.back() * dilation.constant());
  }
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (view.primitive == Primitive::Permute) {
      earlier[view.get<PermuteAttributes>().order[axis]] = index[axis];
    } else if (view.primitive == Primitive::Slice) {
      const auto& [starts, steps] = view.get<RegionAttributes>();
      earlier[axis] = starts[axis].constant() + (index[axis] * steps[axis].constant());
    } else if (view.primitive == Primitive::Broadcast && before[axis] == 1) {
      earlier[axis] = 0;
    }
  }
  return earlier;
}

// For a chain that strides describe as a whole but not step by step, such as that of a diagonal:
// measures the strides between neighbours, and holds every element against them.
std::optional<aten::Layout> measure_layout(const std::vector<Node>& chain, const Shape& strides) {
  const auto splits_or_joins = [&](const Node& node) {
    return is_complex(node.type.dtype) != is_complex(chain[0].type.dtype);
  };
  if (std::ranges::any_of(chain, splits_or_joins)) return std::nullopt;
  const auto offset_of = [&](Integers index) {
    for (std::size_t i = chain.size() - 1; i > 0; --i) {
      index = index_before(chain[i], chain[i - 1].type.shape, std::move(index));
    }
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      offset += index[axis] * strides[axis].constant();
    return offset;
  };
  const Integers shape = hints_of(chain.back().type.shape);
  if (element_count(shape) == 0) return aten::Layout{Shape(shape.size(), 0), 0};
  const std::int64_t first = offset_of(Integers(shape.size()));
  Integers steps(shape.size());
  // Most chains that have no strides already fail along one axis.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Integers index(shape.size());
    while (++index[axis] < shape[axis]) {
      if (index[axis] == 1) steps[axis] = offset_of(index) - first;
      if (offset_of(index) != first + (index[axis] * steps[axis])) return std::nullopt;
    }
  }
  bool fits = true;
  for_each_index(shape, [&](const Integers& index, std::int64_t /*position*/) {
    fits = fits &&
           offset_of(index) == std::inner_product(index.begin(), index.end(), steps.begin(), first);
  });
  return fits ? std::optional(aten::Layout{constant_shape(steps), first}) : std::nullopt;
}

}  // namespace

ViewChain::ViewChain(const aten::Tensor& tensor) {
  const auto& [value, layout, nodes_before] = *tensor.state().storage;
  nodes_ = {Node{.primitive = Primitive::Input, .type = value.node().type}};
  for (const NodeId id : tensor.state().views) {
    const auto before = static_cast<NodeId>(nodes_.size()) - 1;
    nodes_.emplace_back(value.graph->nodes[id]).operands = {before};
  }
  strides_ = layout ? layout->strides : contiguous_strides(value.shape());
}

bool ViewChain::depends_on_data() const {
  bool depends = false;
  for (const Node& node : nodes_)
    for_each_size(node, [&](const Size& size) { depends = depends || is_found(size); });
  return depends;
}

std::optional<aten::Layout> ViewChain::layout_at(SymbolValues values, SymbolValues found) const {
  Graph plain{.nodes = nodes_};
  change_sizes(plain, [&](const Size& size) { return Size(value_of(size, values, found)); });
  const Shape strides = constant_shape(values_of(strides_, values, found));
  const aten::Tensor whole = aten::new_tensor({&plain, 0}, aten::Layout{strides, 0});
  const Value last{&plain, static_cast<NodeId>(plain.nodes.size()) - 1};
  const std::optional<aten::Layout> layout = aten::layout_of(aten::view_of(whole, last));
  return layout ? layout : measure_layout(plain.nodes, strides);
}

}  // namespace firesteel::cpp
