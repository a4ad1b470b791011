// Recognises a value that is worked out from bytes, through any views and exact casts.
#pragma once

#include <optional>

#include "ir/graph/ops.h"

namespace firesteel::rewrite {

// (bytes - zero) * scale. Along each axis, the last two have one element for each of some equal
// blocks of the bytes: for all of them, for each one, or for each group.
struct Dequantized {
  Value bytes;
  Value zero;  // Of the same dtype.
  Value scale;
  DType precision = DType::Float32;  // What the scaled numbers were rounded to.

  bool has_zero() const;
  bool has_scale() const;
  bool varies_along(int axis) const { return zero.size(axis) != 1 || scale.size(axis) != 1; }
  bool has_groups_along(int axis) const;
  // bytes - zero, as int32.
  Value centred() const;
};

// It may leave dead nodes in the graph.
std::optional<Dequantized> as_dequantized(Value x);

// The zero or the scale for each element of bytes of this shape.
Value for_each_byte(Value parameter, const Shape& shape);

}  // namespace firesteel::rewrite
