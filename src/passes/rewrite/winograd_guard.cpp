#include "passes/rewrite/winograd_guard.h"

#include <limits>

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

// A result's error is relative to all the pixels of its block. If those around it are this much
// larger than its own window, three or four digits are left. A network's activations seldom differ
// so.
constexpr double kMostContrast = 512;
// A sum over this many taps is written out, and then needs no kernel of its own.
constexpr std::int64_t kFewTaps = 9;

// [batch, channels, spatial...] to [batch, channels, counts..., taps...]. With a margin there are
// that many more windows at either end of each axis.
Value windows_of(const BlockedConvolution& convolution, Value x, const Shape& counts,
                 std::int64_t margin = 0) {
  Shape before = convolution.before;
  Shape after = convolution.after;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    before[i + 2] = before[i + 2] + margin * convolution.strides[i];
    after[i + 2] = after[i + 2] + margin * convolution.strides[i];
  }
  x = pad(x, before, after, 0.0);
  for (int i = 0; i < std::ssize(counts); ++i) {
    x = window(x, i + 2, counts[i] + 2 * margin, convolution.weights.size(i + 2),
               convolution.strides[i], 1);
  }
  return x;
}

// For each result, enough windows side by side to cover any block that it can be in.
Value surroundings_of(const BlockedConvolution& convolution, Value x, const Shape& counts) {
  const std::int64_t reach = convolution.side - 1;
  const Size spacing = min(convolution.weights.size(2) / convolution.strides[0], reach);
  const Size to_a_side = ceil_divide(reach, spacing);
  x = windows_of(convolution, x, counts, (to_a_side * spacing).constant());
  for (int i = 0; i < std::ssize(counts); ++i) {
    x = window(x, i + 2, counts[i], 2 * to_a_side + 1, 1, spacing);
  }
  return x;
}

// Over the axes from `first` on, which go.
Value sum_of_taps(Value windows, int first) {
  const Axes axes = shaping::axis_range(first, windows.rank());
  const std::int64_t count = shaping::count_along(windows, axes).constant();
  if (count > kFewTaps) return shaping::squeeze(sum(windows, axes), axes);
  const Value taps = shaping::merge_axes(windows, first, windows.rank());
  Value total = shaping::select(taps, first, 0);
  for (std::int64_t i = 1; i < count; ++i) total = total + shaping::select(taps, first, i);
  return total;
}

// [batch, counts..., 1]: what to multiply the estimate by. It is 1 where that holds, 0 where the
// window has only zeros, and else NaN.
Value trust(const BlockedConvolution& convolution, const Shape& counts) {
  const Value magnitudes = sum(abs(convolution.image), {1});
  const int rank = magnitudes.rank();
  const Value around = sum_of_taps(surroundings_of(convolution, magnitudes, counts), rank);
  const Value own = sum_of_taps(windows_of(convolution, magnitudes, counts), rank);
  const Value none = constant(*own.graph, {own.dtype(), {}}, 0.0);
  const Value factor = where(around <= own * kMostContrast, 1,
                             where(equal(own, 0), none, std::numeric_limits<double>::quiet_NaN()));
  return shaping::move_axis(materialize(factor), 1, rank - 1);
}

}  // namespace

Value guard_blocks(const BlockedConvolution& convolution, Value estimate) {
  const int last = estimate.rank() - 1;
  const Shape counts = shaping::sub_shape(estimate.shape(), 1, last);
  // [batch, counts..., 1, channels, taps...]
  const Value pixels = shaping::unsqueeze(
      shaping::move_axis(windows_of(convolution, convolution.image, counts), 1, last), last);
  const Value sums = estimated_sum(multiply_add(estimate, trust(convolution, counts), 0.0),
                                   pixels * convolution.weights);
  return shaping::move_axis(sums, last, 1);
}

}  // namespace firesteel::rewrite
