#include "passes/rewrite/round_to_bytes.h"

#include <limits>

#include "ir/graph/shaping.h"
#include "passes/rewrite/round_groups.h"

namespace firesteel::rewrite {
namespace {

using shaping::regroup;

// With this many columns for each step of depth, more work on the activations costs nothing.
constexpr std::int64_t kColumnsOfAVocabulary = 8;
// No output counts for more in the weights' statistics than one of this many times the median size.
constexpr double kLargestUsualOutput = 4;

Value turned(Value x) { return transpose(x, x.rank() - 2, x.rank() - 1); }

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
  return {to_byte(groups * (1 / cast(scale, DType::Float32)), 0, DType::Int8), scale};
}

Value rounded_product(const Node& product, Value x, Value weights, const Dot& dot) {
  const auto [left_axis, right_axis] = summed_axes(product);
  const Grouped left = in_groups(x, left_axis, kBytesInAGroup,
                                 [&](Value groups) { return round_activations(groups, dot.left); });
  const Grouped right = in_groups(weights, right_axis, kBytesInAGroup,
                                  [&](Value groups) { return round_weights(groups, dot); });
  return grouped_product(product, left, right, dot);
}

Value median_of_rows(Value x) {
  const int last = x.rank() - 1;
  const Size middle = x.size(last) / 2;
  std::vector<Value> indices(x.rank());
  for (int axis = 0; axis < last; ++axis) indices[axis] = shaping::positions(x, axis);
  indices[last] = narrow(argsort(x, last, false, middle + 1), last, middle, 1);
  return gather(x, indices);
}

// The weights within [-1, 1], each unusually large output scaled down further, and without those
// that are not finite.
Value usual_outputs(Value weights) {
  const Value peaks = peak_along(weights, weights.rank() - 2);
  const Value bound = median_of_rows(peaks) * kLargestUsualOutput;
  const Value is_finite = peaks < std::numeric_limits<double>::infinity();
  return where(is_finite, weights * (1 / (maximum(peaks, bound) + kTiny)), 0);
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
  // The floor keeps the squares below within range.
  const Value spread = sqrt(variance) + 0x1p-14;
  const Value own = weights * (1 / spread);
  const Value common = centre * (1 / spread);
  const Value share = sum(own * common, {last - 1}) / (sum(common * common, {last - 1}) + kTiny);
  return rounded_product(product, x * turned(spread), own - share * common, dot) +
         sum(x * turned(centre), {last}) * share;
}

}  // namespace

bool is_like_a_vocabulary(const Size& depth, const Size& columns) {
  return provably_at_most(depth * kColumnsOfAVocabulary, columns);
}

Value product_of_bytes(const Node& product, Value x, Value weights, const Dot& dot) {
  const int last = x.rank() - 1;
  const bool is_wide = product.primitive == Primitive::MatMul &&
                       is_like_a_vocabulary(x.size(last), weights.size(last));
  return (is_wide ? balanced_product : rounded_product)(product, x, weights, dot);
}

}  // namespace firesteel::rewrite
