#include "passes/rewrite/round_to_bytes.h"

#include <limits>

#include "ir/graph/products.h"
#include "ir/graph/shaping.h"

namespace firesteel::rewrite {
namespace {

using shaping::regroup;

constexpr int kLargestByte = 127;
constexpr int kUnsignedZero = 128;
// With this many columns for each step of depth, more work on the activations costs nothing.
constexpr std::int64_t kColumnsOfAVocabulary = 8;
// Keeps the reciprocal of an empty group's peak finite.
constexpr double kTiny = 1e-30;
// No output counts for more in the weights' statistics than one of this many times the median size.
constexpr double kLargestUsualOutput = 4;

Value turned(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

// [..., depth] as [..., groups, kBytesInAGroup].
Value cut_into_groups(Value x) {
  const int last = x.rank() - 1;
  const Size groups = ceil_divide(x.size(last), kBytesInAGroup);
  Shape after(x.rank());
  after[last] = groups * kBytesInAGroup - x.size(last);
  return regroup(pad(x, Shape(x.rank()), after, 0.0), last, last + 1, {groups, kBytesInAGroup});
}

// round(x) + zero. Beside so large a number no fraction is left, and the low byte is the result.
Value rounded(Value x, int zero, DType byte) {
  return cast(bitcast(x + (0x1.8p23 + zero), DType::Int32), byte);
}

// Magnitudes compare like their bits, among which those of a NaN are the largest.
Value peak_along(Value x, int axis) {
  return bitcast(reduce(bitcast(x, DType::Int32) & 0x7fffffff, Primitive::Maximum, {axis}),
                 DType::Float32);
}

int zero_of(const Dot& dot) { return dot.left == DType::UInt8 ? kUnsignedZero : 0; }

Grouped round_activations(Value groups, const Dot& dot) {
  const Value peak = peak_along(groups, groups.rank() - 1);
  return {rounded(groups * (kLargestByte / (peak + kTiny)), zero_of(dot), dot.left),
          peak * (1.0 / kLargestByte)};
}

// For each four weights that Dot::limit binds, the larger of the sums of the positive and of the
// negative ones.
Value shares_of(Value groups, const Dot& dot) {
  const int last = groups.rank() - 1;
  const Value spread =
      regroup(groups, last, last + 1, {kBytesInAGroup / 2 / dot.length, 2, dot.length / 2, 2});
  Value total;
  Value size;
  for (int i = 0; i < 4; ++i) {
    const Value part = narrow(narrow(spread, last + 1, i / 2, 1), last + 3, i % 2, 1);
    total = i == 0 ? part : total + part;
    size = i == 0 ? abs(part) : size + abs(part);
  }
  return regroup((size + abs(total)) * 0.5, last, last + 4, {kBytesInAGroup / 4});
}

Grouped round_weights(Value groups, const Dot& dot) {
  const bool is_limited = dot.limit > 0;
  const Value peak = peak_along(is_limited ? shares_of(groups, dot) : groups, groups.rank() - 1);
  // Rounding may add a half to each of four weights, and may lower the scale by its last digit.
  const double margin = (1 + 0x1p-7) / (is_limited ? dot.limit - 2 : kLargestByte);
  const Value scale = cast((peak + kTiny) * margin, kDtypeOfRightScales);
  return {rounded(groups * (1 / cast(scale, DType::Float32)), 0, DType::Int8), scale};
}

Grouped in_groups(Value x, int axis, const Dot& dot, Grouped (*round)(Value, const Dot&)) {
  const int last = x.rank() - 1;
  const auto [numbers, scales] = round(cut_into_groups(shaping::move_axis(x, axis, last)), dot);
  const auto put_back = [&](Value part) {
    return shaping::move_axis(shaping::merge_axes(part, last, last + 2), last, axis);
  };
  return {put_back(numbers), put_back(scales)};
}

Value rounded_product(const Node& product, Value x, Value weights, const Dot& dot) {
  const auto [left_axis, right_axis] = summed_axes(product);
  return grouped_product(product, in_groups(x, left_axis, dot, round_activations), zero_of(dot),
                         in_groups(weights, right_axis, dot, round_weights), dot);
}

Value median_of_rows(Value x) {
  const int last = x.rank() - 1;
  const Size middle = x.size(last) / 2;
  std::vector<Value> indices(x.rank());
  for (int axis = 0; axis < last; ++axis) indices[axis] = shaping::positions(x, axis);
  indices[last] = narrow(argsort(x, last, false, middle + 1), last, middle, 1);
  return gather(x, indices);
}

// The weights with each unusually large output scaled down, and without those that are not finite.
Value usual_outputs(Value weights) {
  const Value peaks = peak_along(weights, weights.rank() - 2);
  const Value bound = median_of_rows(peaks) * kLargestUsualOutput;
  const Value is_finite = peaks < std::numeric_limits<double>::infinity();
  return where(is_finite, weights * where(peaks > bound, bound / peaks, 1), 0);
}

// A language model feeds its head a few inputs that are hundreds of times the others, and weighs
// them almost alike for every token. So what the outputs have in common is applied in float32, and
// the spread of each input's weights moves over to the input, which evens out both sides.
//
// An output gives up only its own projection on the common weights, so none is left with more to
// round than it had.
Value balanced_product(const Node& product, Value x, Value weights, const Dot& dot) {
  const int last = x.rank() - 1;
  const auto [centre, variance] = moments(usual_outputs(weights), {last});
  // The second term keeps the squares below within range.
  const Value spread = sqrt(variance) + abs(centre) * 0x1p-12 + kTiny;
  const Value own = weights * (1 / spread);
  const Value common = centre * (1 / spread);
  const Value share = sum(own * common, {last - 1}) / (sum(common * common, {last - 1}) + kTiny);
  return rounded_product(product, x * turned(spread), own - share * common, dot) +
         sum(x * turned(centre), {last}) * share;
}

}  // namespace

Value product_of_bytes(const Node& product, Value x, Value weights, const Dot& dot) {
  const int last = x.rank() - 1;
  const bool is_wide = product.primitive == Primitive::MatMul &&
                       provably_at_most(x.size(last) * kColumnsOfAVocabulary, weights.size(last));
  return (is_wide ? balanced_product : rounded_product)(product, x, weights, dot);
}

}  // namespace firesteel::rewrite
