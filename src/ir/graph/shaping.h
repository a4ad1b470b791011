// Shorthands for lists of axes, for shapes and for common views.
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::shaping {

Axes axis_range(int first, int end);
inline Axes all_axes(Value x) { return axis_range(0, x.rank()); }
// The permutation that undoes `order`.
Axes inverse_order(const Axes& order);
Size count_along(Value x, const Axes& axes);
Shape sub_shape(const Shape& shape, int first, int end);
Shape joined(Shape first, const Shape& second);

Value unsqueeze(Value x, int axis);
Value squeeze(Value x, const Axes& axes);
inline Value flatten(Value x) { return reshape(x, {product(x.shape())}); }
inline Value with_an_axis(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
// Replaces the axes [first, end) by `sizes`.
Value regroup(Value x, int first, int end, const Shape& sizes);
Value merge_axes(Value x, int first, int end);
Value move_axis(Value x, int from, int to);
Value select(Value x, int axis, const Size& index);
Value reverse(Value x, int axis);
// Gives `x` `rank` axes, its own starting at `axis` and the others of size 1.
Value along(Value x, int axis, int rank);
// 0, 1, ... along `axis` of `x`, with size 1 on the other axes.
Value positions(Value x, int axis);

}  // namespace firesteel::shaping
