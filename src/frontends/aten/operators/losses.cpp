#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// PyTorch's numbers for the `reduction` argument.
constexpr std::int64_t kNoReduction = 0;
constexpr std::int64_t kMean = 1;

Value reduced(Value losses, std::int64_t reduction) {
  if (reduction == kNoReduction) return losses;
  const Axes axes = all_axes(losses);
  return reshape(reduction == kMean ? mean(losses, axes) : sum(losses, axes), {});
}

Value weighted(Value x, OptionalValue weights) {
  return weights ? x * stretch(*weights, x.shape()) : x;
}

Value difference(Value a, Value b) {
  const Shape shape = broadcast_shape({a, b});
  return stretch(a, shape) - stretch(b, shape);
}

// As clamp_min, which passes the gradient at 0 on.
Value at_least_zero(Value x) { return gated(maximum(x, 0), x >= 0, x); }

Value smooth_l1(Value x, Value target, std::int64_t reduction, Scalar beta) {
  require(!(known(beta).value_or(0) < 0), "beta must not be negative");
  const Value gap = abs(difference(x, target));
  return reduced(where(gap < beta, 0.5 * square(gated(gap, gap < beta)) / beta, gap - 0.5 * beta),
                 reduction);
}

Value huber(Value x, Value target, std::int64_t reduction, Scalar delta) {
  require(known(delta).value_or(1) > 0, "delta must be positive");
  const Value gap = abs(difference(x, target));
  return reduced(where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)), reduction);
}

Value binary_cross_entropy(Value x, Value target, OptionalValue weights, std::int64_t reduction) {
  require_when_run((x >= 0) & (x <= 1), ErrorKind::Runtime,
                   "all elements of input should be between 0 and 1");
  require_when_run((target >= 0) & (target <= 1), ErrorKind::Runtime,
                   "all elements of target should be between 0 and 1");
  require_shape(target, x.shape(), "the target");
  constexpr double kLowestLog = -100;
  const Value losses =
      (target - 1) * maximum(log1p(-x), kLowestLog) - target * maximum(log(x), kLowestLog);
  const Value sloped = with_slopes(
      losses, {{x, (x - target) / maximum((1 - x) * x, 1e-12)}, {target, log((1 - x) / x)}});
  return reduced(weighted(sloped, weights), reduction);
}

Value binary_cross_entropy_of_logits(Value x, Value target, OptionalValue weights,
                                     OptionalValue positive_weights, std::int64_t reduction) {
  require_shape(target, x.shape(), "the target");
  Value likelihood = log_sigmoid(x);
  if (positive_weights) likelihood = likelihood * ((*positive_weights - 1) * target + 1);
  return reduced(weighted((1 - target) * x - likelihood, weights), reduction);
}

// The classes lie along axis 1, or along the only axis. Also gives the sum of the weights.
Values negative_log_likelihood(Value x, Raw target, OptionalValue weights, std::int64_t reduction,
                               Term ignored) {
  const bool single = x.rank() == 1;
  if (single) x = unsqueeze(x, 0);
  const Value labels = to_long(single ? reshape(target, {1}) : target);
  require(labels.rank() + 1 == x.rank(), "the target needs one dimension fewer than the input");
  Shape shape = x.shape();
  shape.erase(shape.begin() + 1);
  require_shape(labels, shape, "the target");
  if (weights) require_shape(*weights, {x.size(1)}, "the weight");
  const Value counted = not_equal(labels, ignored.value);
  const Value classes = checked_index(where(counted, labels, 0), x.size(1), ErrorKind::Index);
  const Value shares =
      where(counted, weights ? take(flatten(*weights), 0, classes) : number_like(x, 1), 0);
  const Value chosen = squeeze(take_along(x, 1, unsqueeze(classes, 1)), {1});
  const Value losses = where(counted, -chosen * shares, 0);
  if (reduction == kNoReduction && !single) return {losses, number_like(x, 0)};
  const auto total = [](Value terms) { return reshape(sum(terms, all_axes(terms)), {}); };
  return {reduction == kMean ? total(losses) / total(shares) : total(losses), total(shares)};
}

Value likelihood_loss(Value x, Raw target, OptionalValue weights, std::int64_t reduction,
                      Term ignored) {
  return negative_log_likelihood(x, target, weights, reduction, ignored)[0];
}

// The target holds classes, or probabilities in the shape of `x`.
Value cross_entropy(Value x, Raw target, OptionalValue weights, std::int64_t reduction,
                    Term ignored, Scalar smoothing) {
  require(x.rank() > 0, "the input needs a dimension of classes");
  const double fixed = known(smoothing).value_or(0.5);
  require(fixed >= 0 && fixed <= 1, "label_smoothing must be in [0, 1]");
  const int axis = x.rank() == 1 ? 0 : 1;
  if (weights) require_shape(*weights, {x.size(axis)}, "the weight");
  const Value logs = log_softmax(x, axis);
  const Value weighted_logs = weights ? logs * along(*weights, axis, x.rank()) : logs;
  const Value spread = smoothing / size_like(x, x.size(axis));
  if (is_float(target.dtype())) {
    require_shape(target, x.shape(), "a target of probabilities");
    support(product(x.shape()) != 0, "an empty input");
    require_sizes(x, is_at_most(1, x.size(axis)), "there must be a class");
    const Value chances = to(target, x.dtype()) * (1 - smoothing) + spread;
    return reduced(-squeeze(sum(weighted_logs * chances, {axis}), {axis}), reduction);
  }
  const Values sharp = negative_log_likelihood(logs, target, weights, reduction, ignored);
  if (fixed == 0) return sharp[0];
  Value smooth = -squeeze(sum(weighted_logs, {axis}), {axis});
  smooth = where(equal(reshape(to_long(target), smooth.shape()), ignored.value), 0, smooth);
  if (reduction != kNoReduction) smooth = reshape(sum(smooth, all_axes(smooth)), {});
  return (1 - smoothing) * sharp[0] + spread * (reduction == kMean ? smooth / sharp[1] : smooth);
}

Value as_rows(Value x) { return along(x, 2 - x.rank(), 2); }

Value multi_margin(Value x, Raw target, std::int64_t power, Scalar margin, OptionalValue weights,
                   std::int64_t reduction) {
  require(power == 1 || power == 2, "p must be 1 or 2");
  x = as_rows(x);
  require_sizes(x, is_at_most(1, x.size(1)), "there must be a class");
  require_shape(with_an_axis(target), {x.size(0)}, "the target");
  if (weights) require_shape(with_an_axis(*weights), {x.size(1)}, "the weight");
  const Value labels = checked_index(unsqueeze(flatten(target), 1), x.size(1), ErrorKind::Runtime);
  const Value excess = margin - take_along(x, 1, labels) + x;
  Value terms = power == 1 ? excess : square(excess);
  if (weights) terms = terms * take(flatten(*weights), 0, labels);
  terms = where((excess > 0) & not_equal(positions(x, 1), labels), terms, 0);
  return reduced(reshape(mean(terms, {1}), target.shape()), reduction);
}

// Each row of `target` lists classes up to its first -1. Also gives which classes are listed.
Values multilabel_margin(Value x, Raw target, std::int64_t reduction) {
  require_shape(with_an_axis(target), with_an_axis(x).shape(), "the target");
  const Shape batch = x.rank() == 2 ? Shape{x.size(0)} : Shape{};
  x = as_rows(x);
  require_sizes(x, is_at_most(1, x.size(1)), "there must be a class");
  const Value labels = checked_index(as_rows(target) + 1, x.size(1) + 1, ErrorKind::Runtime) - 1;
  const Value listed = scan(labels >= 0, Primitive::Minimum, 1);
  const Value classes = maximum(labels, 0);
  const Value is_target =
      scatter(truth(zeros_like(x)), listed, indices_along(classes, 1), Primitive::Maximum);
  const Value excess = 1 - unsqueeze(take_along(x, 1, classes), 2) + unsqueeze(x, 1);
  const Value counted = unsqueeze(listed, 2) & ~unsqueeze(is_target, 1) & (excess > 0);
  const Value losses = sum(where(counted, excess, 0), {1, 2}) / size_like(x, x.size(1));
  return {reduced(reshape(losses, batch), reduction),
          reshape(to(is_target, x.dtype()), target.shape())};
}

}  // namespace

void add_losses(Table& table) {
  table.add("mse_loss", "self, target, reduction=1", Promote,
            [](Value x, Value target, std::int64_t reduction) {
              return reduced(square(difference(x, target)), reduction);
            });
  table.add("smooth_l1_loss", "self, target, reduction=1, beta=1.0", Promote, smooth_l1);
  table.add("huber_loss", "self, target, reduction=1, delta=1.0", Promote, huber);
  table.add("soft_margin_loss", "self, target, reduction=1", First,
            [](Value x, Value target, std::int64_t reduction) {
              return reduced(log1p(exp(-x * stretch(target, x.shape()))), reduction);
            });
  table.add("binary_cross_entropy", "self, target, weight=None, reduction=1", First,
            binary_cross_entropy);
  table.add("binary_cross_entropy_with_logits",
            "self, target, weight=None, pos_weight=None, reduction=1", Promote,
            binary_cross_entropy_of_logits);
  table.add("nll_loss_forward nll_loss2d_forward", "self, target, weight, reduction, ignore_index",
            Same, negative_log_likelihood);
  table.add("nll_loss nll_loss2d nll_loss_nd",
            "self, target, weight=None, reduction=1, ignore_index=-100", Same, likelihood_loss);
  table.add("cross_entropy_loss",
            "self, target, weight=None, reduction=1, ignore_index=-100, label_smoothing=0.0", First,
            cross_entropy);
  table.add("l1_loss", "self, target, reduction=1", Promote,
            [](Value x, Value target, std::int64_t reduction) {
              return reduced(abs(difference(x, target)), reduction);
            });
  table.add("kl_div", "self, target, reduction=1, log_target=False", Promote,
            [](Value x, Value target, std::int64_t reduction, bool log_target) {
              return reduced(
                  log_target ? exp(target) * (target - x) : x_log_y(target, target) - target * x,
                  reduction);
            });
  table.add("multi_margin_loss", "self, target, p=1, margin=1, weight=None, reduction=1", Same,
            multi_margin);
  table.add("multilabel_margin_loss_forward", "self, target, reduction", Same, multilabel_margin);
  table.add("multilabel_margin_loss", "self, target, reduction=1", Same,
            [](Value x, Raw target, std::int64_t reduction) {
              return multilabel_margin(x, target, reduction)[0];
            });
  table.add("margin_ranking_loss", "input1, input2, target, margin=0.0, reduction=1", Promote,
            [](Value a, Value b, Value target, Scalar margin, std::int64_t reduction) {
              require(a.rank() == b.rank() && a.rank() == target.rank(),
                      "all need as many dimensions");
              support(is_float(a.dtype()), "a ranking loss of integers");
              return reduced(at_least_zero(-target * (a - b) + margin), reduction);
            });
  table.add("hinge_embedding_loss", "self, target, margin=1.0, reduction=1", First,
            [](Value x, Raw target, Scalar margin, std::int64_t reduction) {
              const Value label = widen(target);
              return reduced(where(not_equal(label, 1), at_least_zero(margin - x), 0) +
                                 where(not_equal(label, -1), x, 0),
                             reduction);
            });
}

}  // namespace firesteel::aten
