#include "passes/rewrite/winograd_guard.h"

#include <limits>

#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

using shaping::axis_range;

// A result's error is relative to the largest window of its block. This much larger than its own,
// it leaves about four digits; neighbours in a network's activations seldom differ so much.
constexpr double kMostContrast = 256;

// [batch, channels, spatial...] to [batch, channels, counts..., taps...]
Value windows_of(const BlockedConvolution& convolution, Value x, const Shape& counts) {
  x = pad(x, convolution.before, convolution.after, 0.0);
  for (int i = 0; i < std::ssize(counts); ++i) {
    x = window(x, i + 2, counts[i], convolution.weights.size(i + 2), convolution.strides[i], 1);
  }
  return x;
}

// [batch, counts..., 1]: what to multiply the estimate by. It is 1 where that holds, 0 where the
// window has only zeros, and else NaN.
Value trust(const BlockedConvolution& convolution, const Shape& counts) {
  Shape whole;
  Shape in_blocks = {convolution.image.size(0)};
  Axes within;
  for (const Size& count : counts) {
    const Size blocks = ceil_divide(count, convolution.side);
    whole.push_back(blocks * convolution.side);
    in_blocks.insert(in_blocks.end(), {blocks, convolution.side});
    within.push_back(static_cast<int>(in_blocks.size()) - 1);
  }
  const Value windows = windows_of(convolution, sum(abs(convolution.image), {1}), whole);
  const Value own =
      reshape(sum(windows, axis_range(convolution.image.rank(), windows.rank())), in_blocks);
  const Value none = constant(*own.graph, {own.dtype(), {}}, 0.0);
  const Value factor = where(reduce(own, Primitive::Maximum, within) <= own * kMostContrast, 1,
                             where(equal(own, 0), none, std::numeric_limits<double>::quiet_NaN()));
  Value result =
      shaping::regroup(materialize(factor), 1, factor.rank(), shaping::joined(whole, {1}));
  for (int i = 0; i < std::ssize(counts); ++i) result = narrow(result, i + 1, 0, counts[i]);
  return result;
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
