// The rules of primitives that only move elements. Each is the transposed move.
#include <algorithm>
#include <utility>

#include "passes/autodiff/rules.h"

namespace firesteel::autodiff {
namespace {

void slice_rule(const Step& step) {
  Value gradient = step.upstream;
  auto [starts, steps] = step.get<RegionAttributes>();
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (gradient.size(axis) == 1) {
      steps[axis] = 1;
    } else if (steps[axis].hint() < 0) {
      starts[axis] = starts[axis] + steps[axis] * (gradient.size(axis) - 1);
      steps[axis] = -steps[axis];
      gradient = reverse(gradient, axis);
    } else if (steps[axis] == 0) {
      steps[axis] = 1;
      gradient = sum(gradient, {axis});
    }
  }
  const Value x = step.operands[0];
  if (gradient.shape() == x.shape()) return step.add(0, gradient);
  step.adjoints.add_to_slice(x, gradient, std::move(starts), std::move(steps));
}

Value pad_axis(Value x, int axis, const Size& before, const Size& after) {
  Shape leading(x.rank(), 0);
  Shape trailing(x.rank(), 0);
  leading[axis] = before;
  trailing[axis] = after;
  return pad(x, leading, trailing, 0.0);
}

// Cuts `axis` short or fills it up with zeros.
Value with_length(Value x, int axis, const Size& length) {
  return narrow(pad_axis(x, axis, 0, max(length - x.size(axis), 0)), axis, 0, length);
}

// Adds up windows that start `stride` apart on `axis` and run along the last one. Each element of
// the result looks for its few terms, so nothing is scattered. With j = m * stride + r,
// result[q * stride + r] is the sum over m of windows[q - m, m * stride + r].
Value overlap_add(Value windows, int axis, const Size& stride) {
  const int last = windows.rank() - 1;
  const Size overlaps = ceil_divide(windows.size(last), stride);
  Value x =
      regroup(with_length(windows, last, overlaps * stride), last, last + 1, {overlaps, stride});
  if (overlaps != 1) {
    const Size blocks = windows.size(axis) + overlaps - 1;
    x = window(pad_axis(x, axis, overlaps - 1, overlaps - 1), axis, blocks, overlaps, 1, 1);
    // [..., m, r, shift] to the diagonal on which shift = overlaps - 1 - m.
    x = merge_axes(transpose(reverse(x, last + 2), last + 1, last + 2), last, last + 2);
    x = sum(narrow(x, last, 0, overlaps, overlaps + 1), {last});
  }
  return merge_axes(move_axis(squeeze(x, {last}), last, axis + 1), axis, axis + 2);
}

void window_rule(const Step& step) {
  const Value x = step.operands[0];
  const auto& [axis, stride, dilation] = step.get<WindowAttributes>();
  const Value g = step.upstream;
  const int last = x.rank();
  // Otherwise most of the terms that an element looks at would be padding.
  const bool is_dense = dilation == 1 && provably_less(0, stride) &&
                        provably_less(0, g.size(last)) &&
                        g.size(last).hint() <= stride.hint() * (g.size(axis).hint() + 1);
  if (is_dense) return step.add(0, with_length(overlap_add(g, axis, stride), axis, x.size(axis)));
  std::vector<Value> indices;
  for (int i = 0; i < last; ++i) indices.push_back(positions(g, i));
  indices[axis] = indices[axis] * size_value(*x.graph, stride) +
                  positions(g, last) * size_value(*x.graph, dilation);
  step.adjoints.add_at(x, g, std::move(indices));
}

// Whether `index` holds each element's own position along `axis`, and only that.
bool is_own_position(Value index, int axis) {
  const Size length = index.size(axis);
  if (index.node().primitive == Primitive::Broadcast) index.id = index.node().operands[0];
  if (index.size(axis) != length || product(index.shape()) != length) return false;
  while (index.node().primitive == Primitive::Reshape) index.id = index.node().operands[0];
  return index.node().primitive == Primitive::Iota;
}

// The axis along which a gather picks one element of each row, as a loss picks a class.
std::optional<int> picked_axis(const Step& step) {
  const Value x = step.operands[0];
  if (step.result.rank() != x.rank()) return std::nullopt;
  std::optional<int> picked;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size length = step.result.size(axis);
    if (length == x.size(axis) && is_own_position(step.operands[axis + 1], axis)) continue;
    if (picked || length != 1) return std::nullopt;
    picked = axis;
  }
  return picked;
}

}  // namespace

void view_rule(const Step& step) {
  const Value x = step.operands[0];
  Axes axes;
  switch (step.primitive) {
    case Primitive::Reshape: return step.add(0, reshape(step.upstream, x.shape()));
    case Primitive::Permute:
      return step.add(0,
                      permute(step.upstream, inverse_order(step.get<PermuteAttributes>().order)));
    case Primitive::Slice: return slice_rule(step);
    case Primitive::Window: return window_rule(step);
    default:
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (x.size(axis) == 1 && step.result.size(axis) != 1) axes.push_back(axis);
      }
      step.add(0, sum(step.upstream, axes));
  }
}

void insert_rule(const Step& step) {
  const Value part = step.operands[1];
  const auto& [starts, steps] = step.get<RegionAttributes>();
  if (step.wants(1)) step.add(1, slice(step.upstream, starts, steps, part.shape()));
  if (step.wants(0)) step.add(0, insert(step.upstream, zero_gradient(part), starts, steps));
}

void concatenate_rule(const Step& step) {
  const int axis = step.get<AxisAttributes>().axis;
  Size start;
  for (int i = 0; i < std::ssize(step.operands); ++i) {
    const Size length = step.operands[i].size(axis);
    if (step.wants(i)) step.add(i, narrow(step.upstream, axis, start, length));
    start = start + length;
  }
}

void gather_rule(const Step& step) {
  const Value x = step.operands[0];
  if (const std::optional<int> axis = picked_axis(step)) {
    // Unlike a scatter, this fuses with whatever reads it.
    return step.add(0,
                    where(equal(positions(x, *axis), step.operands[*axis + 1]), step.upstream, 0));
  }
  step.adjoints.add_at(x, step.upstream, {step.operands.begin() + 1, step.operands.end()});
}

}  // namespace firesteel::autodiff
