#include "passes/rewrite/round_to_bytes.h"

#include <limits>
#include <tuple>
#include <utility>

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
std::pair<Value, Balance> balanced(Value weights) {
  const int last = weights.rank() - 1;
  const auto [centre, variance] = moments(usual_outputs(weights), {last});
  // The floor keeps the squares below within range.
  const Value spread = sqrt(variance) + 0x1p-14;
  const Value own = weights * (1 / spread);
  const Value common = centre * (1 / spread);
  const Value share = sum(own * common, {last - 1}) / (sum(common * common, {last - 1}) + kTiny);
  return {own - share * common, {spread, centre, share}};
}

// x[positions], whose other axes are carried over.
Value rows_at(Value x, Value positions) {
  const int rank = positions.rank() + x.rank() - 1;
  std::vector<Value> indices = {shaping::along(positions, 0, rank)};
  for (int axis = 1; axis < x.rank(); ++axis) {
    indices.push_back(shaping::along(iota(*x.graph, x.size(axis)), rank - x.rank() + axis, rank));
  }
  return gather(x, indices);
}

}  // namespace

bool is_like_a_vocabulary(const Size& depth, const Size& columns) {
  return provably_at_most(depth * kColumnsOfAVocabulary, columns);
}

RoundedWeights round_to_bytes(Value weights, int axis, bool balances, const Dot& dot) {
  RoundedWeights rounded;
  if (balances) std::tie(weights, rounded.balance) = balanced(weights);
  rounded.groups = in_groups(weights, axis, kBytesInAGroup,
                             [&](Value groups) { return round_weights(groups, dot); });
  return rounded;
}

Grouped within_limit(const Grouped& bytes, int axis, const Dot& dot) {
  if (dot.limit == 0) return bytes;
  const int rank = bytes.scales.rank();
  const Value scales = shaping::unsqueeze(shaping::move_axis(bytes.scales, axis, rank - 1), rank);
  return in_groups(cast(bytes.numbers, DType::Float32), axis, kBytesInAGroup, [&](Value groups) {
    return round_weights(groups * cast(scales, DType::Float32), dot);
  });
}

Value product_of_bytes(const Node& product, Value x, const RoundedWeights& weights,
                       const Dot& dot) {
  const int axis = summed_axes(product)[0];
  const std::optional<Balance>& balance = weights.balance;
  const Grouped left = in_groups(balance ? x * turned(balance->spread) : x, axis, kBytesInAGroup,
                                 [&](Value groups) { return round_activations(groups, dot.left); });
  const Value sums = grouped_product(product, left, weights.groups, dot);
  return balance ? sums + sum(x * turned(balance->centre), {axis}) * balance->share : sums;
}

Value columns_of_bytes(const RoundedWeights& matrix, const Size& depth, Value positions) {
  const Value scales = shaping::unsqueeze(turned(matrix.groups.scales), 2);
  const Value bytes =
      regroup(turned(matrix.groups.numbers), 1, 2, {scales.size(1), kBytesInAGroup});
  const Value groups = cast(rows_at(bytes, positions), DType::Float32) *
                       cast(rows_at(scales, positions), DType::Float32);
  const int last = positions.rank();
  const Value columns = narrow(shaping::merge_axes(groups, last, last + 2), last, 0, depth);
  if (!matrix.balance) return columns;
  const auto& [spread, centre, share] = *matrix.balance;
  return columns * shaping::flatten(spread) +
         rows_at(turned(share), positions) * shaping::flatten(centre);
}

}  // namespace firesteel::rewrite
