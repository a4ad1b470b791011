// Small tools on values that every family of operators uses.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "frontends/aten/assumptions.h"
#include "ir/graph/ops.h"
#include "ir/graph/shaping.h"
#include "support/text.h"

namespace firesteel::aten {

using namespace shaping;

using Values = std::vector<Value>;
using Integers = std::vector<std::int64_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Refuses arguments that PyTorch would refuse. For sizes there is require_sizes.
template <typename... Args>
void require(bool holds, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!holds) fail<Args...>(ErrorKind::Invalid, pattern, arguments...);
}
// Refuses a valid call that we cannot lower.
void support(bool holds, std::string_view missing);
// Raises `fault` on each run in which an element of `holds` is false, whatever the results need.
void require_when_run(Value holds, ErrorKind fault, std::string message);

// Numbers.

// The number that fills `x`, if it is a constant.
std::optional<double> known(Value x);
// A cast that leaves a constant a constant.
Value to(Value x, DType dtype);
inline Value widen(Value x) { return to(x, compute_type(x.dtype())); }
inline Value truth(Value x) { return to(x, DType::Bool); }
inline Value to_long(Value x) { return to(x, DType::Int64); }
// Numbers without axes, of the dtype of `x`.
Value number_like(Value x, Operand number);
Value size_like(Value x, const Size& size);
Value filled(Value x, Shape shape, Operand number);
inline Value zeros_like(Value x) { return filled(x, x.shape(), 0); }
// The largest finite value of a float dtype, and the gap between 1 and the next value.
double largest_finite(DType dtype);
double epsilon_of(DType dtype);

inline Value square(Value x) { return x * x; }
inline Value clamp(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Value is_nan(Value x) { return not_equal(x, x); }
Value is_infinite(Value x);
// A float's bits, as the signed integer of its width.
Value bits_of(Value x);
Value sign_bit(Value x);
Value copy_sign(Value magnitude, Value sign);
// As + and *, but also for bool, where they are "or" and "and".
Value plus(Value a, Value b);
Value times(Value a, Value b);
Primitive sum_combiner(DType dtype);
Primitive product_combiner(DType dtype);

// Gradients, where those of the primitives would not be eager's.

// `y`, whose gradient goes to `x` where `open` holds and is dropped elsewhere, even if it is NaN.
inline Value gated(Value y, Value open, Value x) { return with_gradient_of(y, where(open, x, 0)); }
inline Value gated(Value x, Value open) { return gated(x, open, x); }
inline Value with_slope(Value y, Value x, Operand slope) { return with_slopes(y, {{x, slope}}); }

// Axes. As in PyTorch, a tensor without axes accepts 0 and -1.

int wrap_axis(std::int64_t axis, int rank);
// Sorted, and without the axis that a tensor without axes only pretends to have.
Axes wrap_axes(const Integers& axes, int rank);
// Refuses all but [channels, sizes...] and a batch of such, where only the batch may be empty.
void require_images(Value x, int spatial, bool needs_channels = true);
// Lets one number stand for the same on each of `count` axes.
Shape per_axis(Shape sizes, int count);

// Views.

// As broadcast, which also stretches a symbolic size whose hint is 1, and assumes that it stays 1.
Value stretch(Value x, const Shape& shape);
Shape broadcast_shape(const Values& values);
// Turns into the constant 1 each such size that broadcasting `values` together stretches.
void expose_stretched_axes(Values& values);

// `x` with its sizes in the forms of `shape`, such as s0 for min(s0, 512). They are assumed equal.
Value with_sizes_spelled(Value x, const Shape& shape);

// Indexing.

// One index for each axis of `x`: `index` for `axis` and the element's own position for the others.
Values indices_along(Value index, int axis);
// result[i, j, k] = x[i, index[i, j, k], k]; the other axes of `index` may be shorter.
inline Value take_along(Value x, int axis, Value index) {
  return gather(x, indices_along(index, axis));
}
// The indices that put the axes of `index` in the place of `axis` of `x`.
Values indices_across(Value x, int axis, Value index);
// result[i, j..., k] = x[i, index[j...], k]
inline Value take(Value x, int axis, Value index) {
  return gather(x, indices_across(x, axis, index));
}
// `index` as int64, raising `fault` if an element is outside [0, size).
Value checked_index(Value index, const Size& size, ErrorKind fault);
// Likewise for [-size, size), where a negative index counts from the end.
Value wrapped_index(Value index, const Size& size, ErrorKind fault = ErrorKind::Index);

}  // namespace firesteel::aten
