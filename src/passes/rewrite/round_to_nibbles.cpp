#include "passes/rewrite/round_to_nibbles.h"

#include <array>

#include "passes/rewrite/round_groups.h"

namespace firesteel::rewrite {
namespace {

// With only sixteen levels, a scale can serve fewer neighbours than one for bytes.
constexpr std::int64_t kNibblesInAGroup = 32;
constexpr int kZero = 8;
// The levels on which a group's largest weight is tried. Beyond -8 and 7 it is clipped, and the
// other weights get finer steps in return.
constexpr std::array kLevelsOfThePeak = {-8.0, -8.7, -7.5, -7.0, 7.0, 7.6};

Value levels_of(Value x) { return minimum(maximum(round(x), -kZero), kZero - 1); }

// With levels q, the best scale is sum(w q) / sum(q q), and it takes sum(w q) times that off the
// squared error.
Value best_scale(Value groups) {
  const int last = groups.rank() - 1;
  const Value high = reduce(groups, Primitive::Maximum, {last});
  const Value low = reduce(groups, Primitive::Minimum, {last});
  const Value peak = where(high > -low, high + kTiny, low - kTiny);
  const Value unit = groups * (1 / peak);
  Value best;
  Value best_gain;
  for (const double level : kLevelsOfThePeak) {
    const Value levels = levels_of(unit * level);
    const Value agreement = sum(unit * levels, {last});
    const Value scale = agreement / maximum(sum(levels * levels, {last}), 1);
    const Value gain = agreement * scale;
    const bool is_first = best.graph == nullptr;
    best = is_first ? scale : where(gain > best_gain, scale, best);
    best_gain = is_first ? gain : maximum(gain, best_gain);
  }
  return best * peak;
}

Grouped round_weights(Value groups) {
  const int last = groups.rank() - 1;
  const Value scale = cast(best_scale(groups), kDtypeOfRightScales);
  const Value wide = cast(scale, DType::Float32);
  const Value factor = where(equal(wide, 0), 0, 1 / wide);
  constexpr std::int64_t kHalf = kNibblesInAGroup / 2;
  const auto half = [&](int i) {
    return levels_of(narrow(groups, last, i * kHalf, kHalf) * factor);
  };
  return {to_byte(half(0) + half(1) * 16, 17 * kZero, DType::UInt8), scale};
}

}  // namespace

Grouped round_to_nibbles(Value weights, int axis) {
  Grouped rounded = in_groups(weights, axis, kNibblesInAGroup, round_weights);
  rounded.zero = kZero;
  return rounded;
}

Value product_of_nibbles(const Node& product, Value x, const Grouped& weights, const Dot& dot) {
  const auto round_signed = [](Value groups) { return round_activations(groups, DType::Int8); };
  const Grouped left = in_groups(x, summed_axes(product)[0], kNibblesInAGroup, round_signed);
  return grouped_product(product, left, weights, dot);
}

}  // namespace firesteel::rewrite
