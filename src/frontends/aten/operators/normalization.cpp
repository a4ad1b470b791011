#include "frontends/aten/families.h"
#include "passes/autodiff/formulas.h"

namespace firesteel::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;

Value affine(Value x, OptionalValue scale, OptionalValue shift, int axis) {
  if (scale) x = x * along(*scale, axis, x.rank());
  return shift ? x + along(*shift, axis, x.rank()) : x;
}

void require_shapes(std::initializer_list<OptionalValue> parameters, const Shape& shape) {
  for (const OptionalValue& parameter : parameters) {
    if (parameter) require_shape(*parameter, shape, "each parameter and statistic");
  }
}

Value inverse_deviation(Value variance, Value epsilon) { return 1 / sqrt(variance + epsilon); }

// The statistics of a 16-bit input stay in float32 if the parameters are.
Values with_statistics(Context& context, Value result, Value mean, Value inverse,
                       const Shape& shape, bool differentiable = false) {
  const DType dtype =
      context.expected(1) != nullptr ? context.expected(1)->type.dtype : context.dtype;
  result = to(result, context.dtype);
  context.dtype = context.operand_dtype;
  const auto statistic = [&](Value x) {
    return to(reshape(differentiable ? x : detach(x), shape), dtype);
  };
  return {result, statistic(mean), statistic(inverse)};
}

Axes trailing_axes(Value x, const Shape& shape) {
  const int first = x.rank() - static_cast<int>(shape.size());
  require(first >= 0 && !shape.empty(), "normalized_shape does not fit the input");
  require_sizes(x, is_same_shape(sub_shape(x.shape(), first, x.rank()), shape),
                "normalized_shape must be the last sizes of the input");
  return axis_range(first, x.rank());
}

Axes all_but_channels(Value x) {
  require(x.rank() >= 2, "the input needs at least 2 dimensions");
  Axes axes = all_axes(x);
  std::erase(axes, 1);
  return axes;
}

Value layer_norm(Value x, const Shape& shape, OptionalValue scale, OptionalValue shift,
                 Scalar epsilon) {
  const Axes axes = trailing_axes(x, shape);
  require_shapes({scale, shift}, shape);
  return affine(normalize(x, axes, epsilon), scale, shift, axes[0]);
}

Values native_layer_norm(Context& context, Value x, const Shape& shape, OptionalValue scale,
                         OptionalValue shift, Scalar epsilon) {
  const Axes axes = trailing_axes(x, shape);
  const Value average = count_along(x, axes) == 0 ? sum(x, axes) : mean(x, axes);
  return with_statistics(context, layer_norm(x, shape, scale, shift, epsilon), average,
                         inverse_deviation(variance(x, axes, 0), epsilon), average.shape());
}

Value rms_norm(Value x, const Shape& shape, OptionalValue scale, std::optional<Scalar> epsilon) {
  const Axes axes = trailing_axes(x, shape);
  require_shapes({scale}, shape);
  const Value small = epsilon ? *epsilon : number_like(x, epsilon_of(x.dtype()));
  return affine(x * inverse_deviation(mean(square(x), axes), small), scale, {}, axes[0]);
}

Value in_groups(Value x, const Size& groups) {
  require(x.rank() >= 2, "the input needs at least 2 dimensions");
  require_sizes(x, both(is_at_most(1, groups), is_equal(x.size(1) % groups, 0)),
                "the channels must divide into the groups");
  require_sizes(x, has_elements(sub_shape(x.shape(), 1, x.rank())), "only the batch may be empty");
  return regroup(x, 1, 2, {groups, x.size(1) / groups});
}

Value group_norm(Value x, const Size& groups, OptionalValue scale, OptionalValue shift,
                 Scalar epsilon) {
  const Value normal = normalize(in_groups(x, groups), axis_range(2, x.rank() + 1), epsilon);
  require_shapes({scale, shift}, {x.size(1)});
  return affine(reshape(normal, x.shape()), scale, shift, 1);
}

Values native_group_norm(Context& context, Value x, OptionalValue scale, OptionalValue shift,
                         const Size& batch, const Size& channels, const Size& area,
                         const Size& groups, Scalar epsilon) {
  require_sizes(x, is_equal(product(x.shape()), batch * channels * area),
                "N, C and HxW must be the input's");
  const Value grouped = in_groups(x, groups);
  const Axes axes = axis_range(2, grouped.rank());
  const auto [average, spread] = moments(grouped, axes);
  return with_statistics(context, group_norm(x, groups, scale, shift, epsilon), average,
                         inverse_deviation(spread, epsilon), {x.size(0), groups}, true);
}

void update_running(Context& context, const OptionalTensor& running, Value latest, Value momentum) {
  if (!running) return;
  const Value old = to(running->value(), latest.dtype());
  context.writes.emplace_back(*running, momentum * flatten(detach(latest)) + (1 - momentum) * old);
}

Values batch_norm(Context& context, Value x, OptionalValue scale, OptionalValue shift,
                  const OptionalTensor& running_mean, const OptionalTensor& running_variance,
                  bool training, Scalar momentum, Scalar epsilon) {
  const Axes axes = all_but_channels(x);
  for (const OptionalTensor& running : {running_mean, running_variance}) {
    if (running) require_shapes({running->value()}, {x.size(1)});
  }
  require_shapes({scale, shift}, {x.size(1)});
  if (!training) {
    require(running_mean && running_variance, "evaluation needs the running statistics");
    Value factor = inverse_deviation(to(running_variance->value(), x.dtype()), epsilon);
    if (scale) factor = factor * *scale;
    const Value moved = to(running_mean->value(), x.dtype()) * factor;
    const Value nothing = filled(x, {0}, 0);
    const Value result = multiply_add(x, along(factor, 1, x.rank()),
                                      along(shift ? *shift - moved : -moved, 1, x.rank()));
    return with_statistics(context, result, nothing, nothing, {0});
  }
  const auto [average, spread] = moments(x, axes);
  if ((running_mean || running_variance) &&
      decide(x, has_elements(x.shape()), "an empty input leaves the statistics alone")) {
    update_running(context, running_mean, average, momentum);
    const Value count = size_like(x, count_along(x, axes));
    update_running(context, running_variance, spread * (count / (count - 1)), momentum);
  }
  return with_statistics(context, affine(normalize(x, axes, epsilon), scale, shift, 1), average,
                         inverse_deviation(spread, epsilon), {x.size(1)});
}

Values native_batch_norm(Context& context, Value x, OptionalValue scale, OptionalValue shift,
                         const OptionalTensor& running_mean, const OptionalTensor& running_variance,
                         bool training, Scalar momentum, Scalar epsilon) {
  if (training) require_sizes(x, has_elements(x.shape()), "the input must not be empty");
  return batch_norm(context, x, scale, shift, running_mean, running_variance, training, momentum,
                    epsilon);
}

template <bool Training, bool Reserve>
Values batch_norm_in_mode(Context& context, Value x, OptionalValue scale, OptionalValue shift,
                          const OptionalTensor& running_mean,
                          const OptionalTensor& running_variance, Scalar momentum, Scalar epsilon) {
  Values results = batch_norm(context, x, scale, shift, running_mean, running_variance, Training,
                              momentum, epsilon);
  if (Reserve) results.push_back(constant(context.graph, {DType::UInt8, {0}}, 0));
  return results;
}

Values weight_norm(Value direction, Value length, std::int64_t dim) {
  Axes others = all_axes(direction);
  if (dim != -1) std::erase(others, wrap_axis(dim, direction.rank()));
  const Value norm = vector_norm(direction, 2, others);
  return {direction * (length / norm), norm};
}

// The gradients of x, of the scale and of the shift, all with the axes of x. `scale` and the
// statistics broadcast to x, and the parameters are shared along `shared`.
Values normalization_backward(Value gradient, Value x, Value average, Value inverse,
                              OptionalValue scale, const Axes& axes, const Axes& shared,
                              const Shape& parameter_shape, const Integers& wanted,
                              const Shape& input_shape) {
  const Value normal = (x - average) * inverse;
  // A scale that is the same all along the axes stays out of the sums, which are then shared.
  Value through = gradient;
  if (scale && axes == shared) {
    inverse = inverse * *scale;
  } else if (scale) {
    through = gradient * *scale;
  }
  through = axes.empty() ? through * inverse
                         : autodiff::normalize_gradient(normal, inverse, through, axes);
  Values results = {reshape(through, input_shape),
                    reshape(sum(gradient * normal, shared), parameter_shape),
                    reshape(sum(gradient, shared), parameter_shape)};
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (wanted.at(i) == 0) results[i] = {};
  }
  return results;
}

Values layer_norm_backward(Value gradient, Value x, const Shape& shape, Value average,
                           Value inverse, OptionalValue scale, Unused /*shift*/,
                           const Integers& wanted) {
  const Axes axes = trailing_axes(x, shape);
  return normalization_backward(gradient, x, average, inverse, scale, axes, axis_range(0, axes[0]),
                                shape, wanted, x.shape());
}

Values group_norm_backward(Value gradient, Value x, Value average, Value inverse,
                           OptionalValue scale, const Size& batch, const Size& channels,
                           const Size& area, const Size& groups, const Integers& wanted) {
  const Shape grouped = {batch, groups, channels / groups, area};
  if (scale) scale = reshape(*scale, {groups, channels / groups, 1});
  return normalization_backward(reshape(gradient, grouped), reshape(x, grouped),
                                along(average, 0, 4), along(inverse, 0, 4), scale, {2, 3}, {0, 3},
                                {channels}, wanted, x.shape());
}

Values batch_norm_backward(Value gradient, Value x, OptionalValue scale, OptionalValue running_mean,
                           OptionalValue running_variance, OptionalValue average,
                           OptionalValue inverse, bool training, Scalar epsilon,
                           const Integers& wanted) {
  require(training ? average && inverse : running_mean && running_variance,
          "the statistics are missing");
  const auto per_channel = [&](Value vector) { return along(vector, 1, x.rank()); };
  if (scale) scale = per_channel(*scale);
  const Axes axes = all_but_channels(x);
  return normalization_backward(
      gradient, x, per_channel(training ? *average : *running_mean),
      per_channel(training ? *inverse : inverse_deviation(*running_variance, epsilon)), scale,
      training ? axes : Axes{}, axes, {x.size(1)}, wanted, x.shape());
}

void add_batch_norms(Table& table) {
  table.add(
      "batch_norm",
      "input, weight, bias, running_mean, running_var, training, momentum, eps, cudnn_enabled",
      First,
      [](Context& context, Value x, OptionalValue scale, OptionalValue shift,
         const OptionalTensor& running_mean, const OptionalTensor& running_variance, bool training,
         Scalar momentum, Scalar epsilon) {
        if (x.shape() == Shape{0}) return x;
        return batch_norm(context, x, scale, shift, running_mean, running_variance, training,
                          momentum, epsilon)[0];
      });
  table.add("native_batch_norm _native_batch_norm_legit",
            "input, weight, bias, running_mean, running_var, training, momentum, eps", First,
            native_batch_norm);
  table.add(
      "_native_batch_norm_legit.no_stats", "input, weight, bias, training, momentum, eps", First,
      [](Context& context, Value x, OptionalValue scale, OptionalValue shift, bool training,
         Scalar momentum, Scalar epsilon) {
        return native_batch_norm(context, x, scale, shift, {}, {}, training, momentum, epsilon);
      });
  constexpr std::string_view kFixedMode =
      "input, weight, bias, running_mean, running_var, momentum, eps";
  table.add("_native_batch_norm_legit_no_training", kFixedMode, First,
            batch_norm_in_mode<false, false>);
  table.add("_batch_norm_no_update", kFixedMode, First, batch_norm_in_mode<false, true>);
  table.add("_batch_norm_with_update", kFixedMode, First, batch_norm_in_mode<true, true>);
  table.add("native_batch_norm_backward",
            "grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, train, "
            "eps, output_mask",
            First, batch_norm_backward);
  table.synonym("batch_norm_backward", "native_batch_norm_backward",
                "grad_out, input, weight, running_mean, running_var, save_mean, save_var, update, "
                "eps, output_mask, reserve");
}

}  // namespace

void add_normalization(Table& table) {
  add_batch_norms(table);
  table.add("layer_norm",
            "input, normalized_shape, weight=None, bias=None, eps=1e-05, cudnn_enable=True", First,
            layer_norm);
  table.add("native_layer_norm", "input, normalized_shape, weight, bias, eps", First,
            native_layer_norm);
  table.add("native_layer_norm_backward",
            "grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask", First,
            layer_norm_backward);
  table.add("rms_norm", "input, normalized_shape, weight=None, eps=None", First, rms_norm);
  table.add("group_norm",
            "input, num_groups, weight=None, bias=None, eps=1e-05, cudnn_enabled=True", First,
            group_norm);
  table.add("native_group_norm", "input, weight, bias, N, C, HxW, group, eps", First,
            native_group_norm);
  table.add("native_group_norm_backward",
            "grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask", First,
            group_norm_backward);
  table.add("_weight_norm", "v, g, dim=0", First,
            [](Value direction, Value length, std::int64_t dim) {
              return weight_norm(direction, length, dim)[0];
            });
  table.add("_weight_norm_interface", "v, g, dim=0", First, weight_norm);
}

}  // namespace firesteel::aten
