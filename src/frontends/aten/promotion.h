// PyTorch's rules for the dtype of a result.
#pragma once

#include <span>

#include "ir/graph/ops.h"

namespace firesteel::aten {

// A tensor, or a Python number held as a bool, int64 or float64 value without axes.
struct Term {
  Value value;
  bool is_number = false;
};

DType promote_types(DType a, DType b);
// Tensors with axes outrank those without, which outrank numbers, unless the lower rank is of a
// higher kind (bool, integer, float).
DType result_type(std::span<const Term> terms, DType default_dtype);
// Whether an in-place operator may store `from` in `to`: not if that is of a lower kind.
bool can_cast(DType from, DType to);
// `number` as `dtype`. A constant that does not fit is refused, as in eager.
Value checked_cast(Value number, DType dtype);

}  // namespace firesteel::aten
