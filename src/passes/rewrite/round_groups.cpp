#include "passes/rewrite/round_groups.h"

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {

Grouped in_groups(Value x, int axis, std::int64_t length,
                  const std::function<Grouped(Value)>& round) {
  const int last = x.rank() - 1;
  x = shaping::move_axis(x, axis, last);
  const Size groups = ceil_divide(x.size(last), length);
  Shape after(x.rank());
  after[last] = groups * length - x.size(last);
  Grouped rounded = round(
      shaping::regroup(pad(x, Shape(x.rank()), after, 0.0), last, last + 1, {groups, length}));
  for (Value* part : {&rounded.numbers, &rounded.scales}) {
    *part = shaping::move_axis(shaping::merge_axes(*part, last, last + 2), last, axis);
  }
  return rounded;
}

// Beside so large a number no fraction is left, and the low byte is the result.
Value to_byte(Value x, int zero, DType byte) {
  return cast(bitcast(x + (0x1.8p23 + zero), DType::Int32), byte);
}

// Magnitudes compare like their bits, among which those of a NaN are the largest.
Value peak_along(Value x, int axis) {
  return bitcast(reduce(bitcast(x, DType::Int32) & 0x7fffffff, Primitive::Maximum, {axis}),
                 DType::Float32);
}

Grouped round_activations(Value groups, DType byte) {
  const int zero = byte == DType::UInt8 ? kLargestByte + 1 : 0;
  const Value peak = peak_along(groups, groups.rank() - 1);
  return {to_byte(groups * (kLargestByte / (peak + kTiny)), zero, byte),
          peak * (1.0 / kLargestByte), zero};
}

}  // namespace firesteel::rewrite
