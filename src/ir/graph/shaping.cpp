#include "ir/graph/shaping.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/text.h"

namespace firesteel::shaping {

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse_order(const Axes& order) {
  Axes undone(order.size());
  for (int i = 0; i < std::ssize(order); ++i) undone[order[i]] = i;
  return undone;
}

Size count_along(Value x, const Axes& axes) {
  Size count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  return count;
}

Shape sub_shape(const Shape& shape, int first, int end) {
  if (first < 0 || first > end || end > std::ssize(shape)) {
    fail(ErrorKind::Invalid, "{} has too few dimensions", to_string(shape));
  }
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value unsqueeze(Value x, int axis) { return regroup(x, axis, axis, {1}); }

Value squeeze(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.size(axis));
  }
  return reshape(x, std::move(shape));
}

Value regroup(Value x, int first, int end, const Shape& sizes) {
  const Shape shape = x.shape();
  return reshape(
      x, joined(joined(sub_shape(shape, 0, first), sizes), sub_shape(shape, end, x.rank())));
}

Value merge_axes(Value x, int first, int end) {
  return regroup(x, first, end, {product(sub_shape(x.shape(), first, end))});
}

Value move_axis(Value x, int from, int to) {
  Axes order = all_axes(x);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, std::move(order));
}

Value select(Value x, int axis, const Size& index) {
  return squeeze(narrow(x, axis, index, 1), {axis});
}

Value reverse(Value x, int axis) { return narrow(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value along(Value x, int axis, int rank) {
  if (axis < 0 || axis + x.rank() > rank) {
    fail(ErrorKind::Invalid, "{} has too many dimensions", to_string(x.shape()));
  }
  Shape shape = joined(Shape(axis, 1), x.shape());
  shape.resize(rank, 1);
  return reshape(x, std::move(shape));
}

Value positions(Value x, int axis) { return along(iota(*x.graph, x.size(axis)), axis, x.rank()); }

}  // namespace firesteel::shaping
