// The rules of primitives that combine many elements into each result, products aside.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "passes/autodiff/formulas.h"
#include "passes/autodiff/rules.h"

namespace firesteel::autodiff {
namespace {

using Values = std::vector<Value>;

// A reduction and a scatter both sort the elements of their operands into groups, one per result.
struct Groups {
  Values members;
  // Combines each group, given a value like each of `members`.
  std::function<Value(const Values&, Primitive combiner)> combine;
  // Shows each element of members[position] what belongs to its group.
  std::function<Value(Value, int position)> spread;

  template <typename Function>
  Values map(Function function) const {
    Values results;
    for (int i = 0; i < std::ssize(members); ++i) results.push_back(function(members[i], i));
    return results;
  }
};

// Equal extremes share evenly.
Values extreme_gradients(const Groups& groups, Value result, Value g) {
  const Values hits = groups.map([&](Value x, int i) {
    return cast(equal(x, groups.spread(result, i)) | not_equal(x, x), x.dtype());
  });
  const Value share = g / groups.combine(hits, Primitive::Add);
  return groups.map([&](Value, int i) { return groups.spread(share, i) * hits[i]; });
}

// Each element gets the product of the others. Zeros are counted rather than divided by, and a
// lone zero among the others stays a factor, for the sake of the second derivative.
Values product_gradients(const Groups& groups, Value g) {
  const Values factors = groups.map([](Value x, int) { return where(equal(x, 0), 1, x); });
  const Values zeros = groups.map([](Value x, int) { return where(equal(x, 0), x, 0); });
  const Values counts = groups.map([](Value x, int) { return cast(equal(x, 0), DType::Int64); });
  const Value all_factors = groups.combine(factors, Primitive::Multiply);
  const Value all_zeros = groups.combine(zeros, Primitive::Add);
  const Value all_counts = groups.combine(counts, Primitive::Add);
  return groups.map([&](Value, int i) {
    const Value others = groups.spread(all_counts, i) - counts[i];
    const Value lone_zero = where(equal(others, 1), groups.spread(all_zeros, i) - zeros[i], 0);
    return groups.spread(g, i) *
           (groups.spread(all_factors, i) / factors[i] * where(equal(others, 0), 1, lone_zero));
  });
}

void combine_rule(const Step& step, const Groups& groups) {
  const std::optional<Primitive> combiner = combiner_in(step.attributes);
  Values gradients;
  if (combiner == Primitive::Add) {
    gradients = groups.map([&](Value, int i) { return groups.spread(step.upstream, i); });
  } else if (combiner == Primitive::Multiply) {
    gradients = product_gradients(groups, step.upstream);
  } else {
    gradients = extreme_gradients(groups, step.result, step.upstream);
  }
  for (int i = 0; i < std::ssize(gradients); ++i) step.add(i, gradients[i]);
}

// Moves the elements along `axis` by `distance`, towards its start if that is negative.
Value shifted(Value x, int axis, std::int64_t distance, double filler) {
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  (distance > 0 ? before : after)[axis] = min(std::abs(distance), x.size(axis));
  return narrow(pad(x, before, after, filler), axis, after[axis], x.size(axis));
}

// The gradient of x[i] is y[i - 1] t[i], where t[i] = g[i] + x[i + 1] t[i + 1]. Each round doubles
// the terms that t holds. Nothing is divided, so zeros are right in every derivative.
Value running_product_gradient(Value x, Value y, Value g, int axis) {
  constexpr std::int64_t kLongerThanMemory = std::int64_t{1} << 40;
  const std::int64_t longest = std::min(x.size(axis).range().high, kLongerThanMemory);
  Value factors = shifted(x, axis, -1, 0);
  for (std::int64_t span = 1; span < longest; span *= 2) {
    g = g + factors * shifted(g, axis, -span, 0);
    factors = factors * shifted(factors, axis, -span, 0);
  }
  return shifted(y, axis, 1, 1) * g;
}

// A value and, if it was multiplied by something that is the same all along `axes`, that factor.
std::pair<Value, std::optional<Value>> without_common_factor(const Step& step, const Axes& axes) {
  const Value g = step.upstream;
  if (g.node().primitive != Primitive::Multiply) return {g, {}};
  const Value factor{g.graph, g.node().operands[1]};
  if (factor.node().primitive != Primitive::Broadcast) return {g, {}};
  const Value small{g.graph, factor.node().operands[0]};
  if (count_along(small, axes) != 1) return {g, {}};
  return {{g.graph, g.node().operands[0]}, small};
}

}  // namespace

void reduce_rule(const Step& step) {
  const Value x = step.operands[0];
  combine_rule(step, {{x},
                      [&](const Values& values, Primitive combiner) {
                        return reduce(values[0], combiner, step.get<ReduceAttributes>().axes);
                      },
                      [&](Value value, int) { return broadcast(value, x.shape()); }});
}

// As in eager, an update that a later one overwrites gets the gradient of their place too.
void scatter_rule(const Step& step) {
  const Values indices(step.operands.begin() + 2, step.operands.end());
  const Value updates = step.operands[1];
  const auto spread = [&](Value value, int position) {
    if (position == 0) return value;
    return broadcast(gather(value, indices), updates.shape());
  };
  if (!step.get<ScatterAttributes>().combiner) {
    if (step.wants(0)) step.add(0, scatter(step.upstream, zero_gradient(updates), indices));
    if (step.wants(1)) step.add(1, spread(step.upstream, 1));
    return;
  }
  const auto combine = [&](const Values& values, Primitive combiner) {
    return scatter(values[0], values[1], indices, combiner);
  };
  combine_rule(step, {{step.operands[0], updates}, combine, spread});
}

void scan_rule(const Step& step) {
  const Value x = step.operands[0];
  const auto [axis, combiner] = step.get<ScanAttributes>();
  if (combiner == Primitive::Add) {
    step.add(0, reverse(scan(reverse(step.upstream, axis), Primitive::Add, axis), axis));
  } else if (combiner == Primitive::Multiply) {
    step.add(0, running_product_gradient(x, step.result, step.upstream, axis));
  } else {
    // The last of equal extremes gets it all.
    Values indices;
    for (int i = 0; i < x.rank(); ++i) indices.push_back(positions(x, i));
    const Value hits = equal(x, step.result) | not_equal(x, x);
    indices[axis] = scan(where(hits, indices[axis], 0), Primitive::Maximum, axis);
    step.adjoints.add_at(x, step.upstream, std::move(indices));
  }
}

void softmax_rule(const Step& step) {
  step.add(0, softmax_gradient(step.result, step.upstream, {step.get<AxisAttributes>().axis}));
}

void log_softmax_rule(const Step& step) {
  step.add(0, log_softmax_gradient(step.result, step.upstream, {step.get<AxisAttributes>().axis}));
}

// Batch norm's scale is taken out of the sums, which then are also the gradients of its parameters.
void normalize_rule(const Step& step) {
  const Axes& axes = step.get<NormalizeAttributes>().axes;
  const Value inverse = 1 / sqrt(moments(step.operands[0], axes).variance + step.operands[1]);
  if (step.wants(0)) {
    const auto [g, factor] = without_common_factor(step, axes);
    step.add(0, normalize_gradient(step.result, factor ? inverse * *factor : inverse, g, axes));
  }
  if (step.wants(1)) {
    const Value terms = sum(step.upstream * step.result, axes) * (inverse * inverse * -0.5);
    step.add(1, reshape(sum(terms, all_axes(terms)), {}));
  }
}

}  // namespace firesteel::autodiff
