// What int8 and int4 share: cutting an operand into groups, and rounding activations to bytes.
#pragma once

#include <functional>

#include "ir/graph/products.h"

namespace firesteel::rewrite {

constexpr int kLargestByte = 127;
// Keeps the reciprocal of an empty group's peak finite.
constexpr double kTiny = 1e-30;

// Gives `round` the groups along `axis` as [..., groups, length], and puts its results' axes back.
Grouped in_groups(Value x, int axis, std::int64_t length,
                  const std::function<Grouped(Value groups)>& round);

// round(x) + zero, which must fit the dtype.
Value to_byte(Value x, int zero, DType byte);
// The largest magnitude, or NaN.
Value peak_along(Value x, int axis);
// To -127 to 127, plus a zero point if `byte` is unsigned.
Grouped round_activations(Value groups, DType byte);

}  // namespace firesteel::rewrite
