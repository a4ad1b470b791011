// Operators that PyTorch defines by others. An exported program holds them whole.
#include <numbers>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

Tensor argsort_of(Context& context, const Tensor& x, const Size& dim, bool descending) {
  return context.apply_all("sort", {x, dim, descending}).at(1);
}

Tensor difference(Context& context, Tensor x, std::int64_t order, const Size& dim,
                  const Argument& before, const Argument& after) {
  require(order >= 0, "n must not be negative");
  if (order == 0) return context.apply("clone", {x});
  List pieces = {before, x, after};
  std::erase_if(pieces, is_none);
  x = context.apply("cat", {pieces, dim});
  for (std::int64_t i = 0; i < order; ++i) {
    x = context.apply(x.dtype() == DType::Bool ? "ne.Tensor" : "sub.Tensor",
                      {context.apply("slice.Tensor", {x, dim, Size(1)}),
                       context.apply("slice.Tensor", {x, dim, Size(0), Size(-1)})});
  }
  return x;
}

Value cosine_similarity(Value a, Value b, std::int64_t dim, Scalar epsilon) {
  const Shape shape = broadcast_shape({a, b});
  const Axes axes = wrap_axes({dim}, static_cast<int>(shape.size()));
  const auto unit = [&](Value x) {
    x = along(x, static_cast<int>(shape.size()) - x.rank(), static_cast<int>(shape.size()));
    Shape full = x.shape();
    for (const int axis : axes) full[axis] = shape[axis];
    const Value norm = vector_norm(stretch(x, full), 2, axes);
    // The bound keeps the quotient finite, and is hidden from the gradient.
    return x / with_gradient_of(maximum(norm, epsilon), norm);
  };
  return squeeze(sum(unit(a) * unit(b), axes), axes);
}

Tensor dropout_in_evaluation(const Tensor& x, Unused /*probability*/, bool train) {
  support(!train, "this dropout in training mode");
  return x;
}

Value instance_norm(Value x, OptionalValue scale, OptionalValue shift, OptionalValue running_mean,
                    OptionalValue running_variance, bool own_statistics, Unused /*momentum*/,
                    Scalar epsilon) {
  support(
      own_statistics != running_mean.has_value() && own_statistics != running_variance.has_value(),
      "updating the running statistics");
  require(x.rank() >= 2, "the input needs at least 2 dimensions");
  const auto per_channel = [&](Value vector) {
    require_shape(vector, {x.size(1)}, "each vector");
    return along(vector, 1, x.rank());
  };
  Value result = own_statistics ? normalize(x, axis_range(2, x.rank()), epsilon)
                                : (x - per_channel(*running_mean)) *
                                      per_channel(1 / sqrt(*running_variance + epsilon));
  if (scale) result = result * per_channel(*scale);
  return shift ? result + per_channel(*shift) : result;
}

// Returns the running statistics, after the other results, where `name` writes them.
Tensors functional_batch_norm(Context& context, std::string_view name, List arguments) {
  Tensors statistics;
  for (const int position : {3, 4}) {
    statistics.push_back(context.apply("clone", {arguments[position]}));
    arguments[position] = statistics.back();
  }
  Tensors results = context.apply_all(name, std::move(arguments));
  results.insert(results.end(), statistics.begin(), statistics.end());
  return results;
}

Value is_close(Value a, Value b, double relative, double absolute, bool equal_nan) {
  Value close = equal(a, b);
  if (equal_nan) close = close | (is_nan(a) & is_nan(b));
  if (relative == 0 && absolute == 0) return close;
  const DType real = is_float(a.dtype()) ? a.dtype() : DType::Float32;
  const Value gap = abs(to(a, real) - to(b, real));
  return close | ((gap < kInfinity) & (gap <= absolute + abs(relative * to(b, real))));
}

// Axis i of the result runs over the blocks, one for each element of `a`, and within them.
Value kronecker(Value a, Value b) {
  const int rank = std::max(a.rank(), b.rank());
  a = along(a, rank - a.rank(), rank);
  b = along(b, rank - b.rank(), rank);
  Shape blocks;
  Shape within;
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    blocks = joined(blocks, {a.size(axis), 1});
    within = joined(within, {1, b.size(axis)});
    shape.push_back(a.size(axis) * b.size(axis));
  }
  return reshape(times(reshape(a, blocks), reshape(b, within)), shape);
}

using Any = const Argument&;

void add_shorthands(Table& table) {
  table.add("isclose", "self, other, rtol=1e-05, atol=1e-08, equal_nan=False", Same, is_close);
  table.add("kron", "self, other", Promote, kronecker);
  table.elementwise("float_power.Tensor_Tensor float_power.Tensor_Scalar float_power.Scalar",
                    "self, exponent", Keep, [](Term x, Term exponent) {
                      return pow(to(x.value, DType::Float64), to(exponent.value, DType::Float64));
                    });
  table.elementwise("isreal", "self", Keep, [](Value x) { return ~truth(zeros_like(x)); });
  table.add(
      "sum_to_size", "self, size", Keep, [](Context& context, const Tensor& x, const Shape& shape) {
        if (shape.empty()) return context.apply("sum", {x});
        const int added = x.rank() - static_cast<int>(shape.size());
        List dims;
        for (int axis = 0; axis < x.rank(); ++axis) {
          if (axis < added || (shape[axis - added] == 1 && x.shape()[axis] != 1))
            dims.emplace_back(Size(axis));
        }
        const Tensor total = dims.empty() ? x : context.apply("sum.dim_IntList", {x, dims, true});
        require_sizes(x.value(), is_same_shape(sub_shape(total.shape(), added, x.rank()), shape),
                      "the size does not broadcast to the input's");
        return context.apply("view", {total, List(shape.begin(), shape.end())});
      });
  table.add("rrelu", "self, lower=0.125, upper=0.3333333333333333, training=False, generator=None",
            Keep, [](Context& context, Any x, Any low, Any high, Any training) {
              return context.apply("rrelu_with_noise",
                                   {x, context.apply("empty_like", {x}), low, high, training});
            });
  table.add("msort", "self", Keep,
            [](Context& context, Any x) { return context.apply("sort", {x, Size(0)}); });
  table.add("nanmean", "self, dim=None, keepdim=False, dtype=None", Keep,
            [](Context& context, Any x, Any dims, Any keepdim, Any dtype) {
              const Tensor counts = context.apply(
                  "sum.dim_IntList", {context.apply("eq.Tensor", {x, x}), dims, keepdim});
              return context.apply("div.Tensor",
                                   {context.apply("nansum", {x, dims, keepdim, dtype}), counts});
            });
  table.add("diagflat", "self, offset=0", Keep, [](Context& context, Any x, Any offset) {
    return context.apply("diag_embed", {context.apply("flatten.using_ints", {x}), offset});
  });
  for (const char* name : {"var", "std", "var_mean", "std_mean"}) {
    table.add(name, "self, unbiased=True", Keep, [](Context& context, Any x, Any unbiased) {
      const std::string_view own = context.call.name;
      return context.apply_all(text("{}.dim", own.substr(0, own.rfind('.'))),
                               {x, Argument{}, unbiased});
    });
  }
}

void add_layers(Table& table) {
  table.elementwise("selu", "self", Keep, [](Context& context, Any x) {
    return context.apply("elu", {x, 1.6732632423543772, 1.0507009873554805});
  });
  table.add("prelu", "self, weight", Keep, [](Context& context, const Tensor& x, Any weights) {
    require(to_tensor(weights).rank() <= 1, "the weight must be a vector");
    List shape(x.rank(), Size(1));
    if (x.rank() > 1) shape[1] = Size(-1);
    return context.apply("_prelu_kernel", {x, context.apply("reshape", {weights, shape})});
  });
  table.add("alpha_dropout feature_dropout feature_alpha_dropout", "input, p, train", Keep,
            dropout_in_evaluation);
  table.add("instance_norm",
            "input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, "
            "cudnn_enabled",
            First, instance_norm);
  table.add("_native_batch_norm_legit_functional",
            "input, weight, bias, running_mean, running_var, training, momentum, eps", Keep,
            [](Context& context, Any x, Any scale, Any shift, Any mean, Any variance, Any training,
               Any momentum, Any epsilon) {
              return functional_batch_norm(
                  context, "_native_batch_norm_legit",
                  {x, scale, shift, mean, variance, training, momentum, epsilon});
            });
  table.add("_batch_norm_with_update_functional",
            "input, weight, bias, running_mean, running_var, momentum, eps", Keep,
            [](Context& context, Any x, Any scale, Any shift, Any mean, Any variance, Any momentum,
               Any epsilon) {
              return functional_batch_norm(context, "_batch_norm_with_update",
                                           {x, scale, shift, mean, variance, momentum, epsilon});
            });
}

void add_formulas(Table& table) {
  table.elementwise("square", "self", Keep, [](Context& context, Any x) {
    return context.apply("pow.Tensor_Scalar", {x, Size(2)});
  });
  table.elementwise("special_ndtr", "self", ToFloat,
                    [](Value x) { return 0.5 * erfc(x * (-1 / std::numbers::sqrt2)); });
  table.add("argsort", "self, dim=-1, descending=False", Keep, argsort_of);
  table.add("argsort.stable", "self, stable, dim=-1, descending=False", Keep,
            [](Context& context, const Tensor& x, Unused, const Size& dim, bool descending) {
              return argsort_of(context, x, dim, descending);
            });
  table.add("diff", "self, n=1, dim=-1, prepend=None, append=None", Keep, difference);
  table.add("cosine_similarity", "x1, x2, dim=1, eps=1e-08", ToFloat, cosine_similarity);
  table.add("pairwise_distance", "x1, x2, p=2, eps=1e-06, keepdim=False", Keep,
            [](Context& context, Any a, Any b, Any order, Any epsilon, Any keepdim) {
              const Tensor gap =
                  context.apply("add.Tensor", {context.apply("sub.Tensor", {a, b}), epsilon});
              return context.apply("linalg_vector_norm", {gap, order, Size(-1), keepdim});
            });
  table.synonym("cdist", "_cdist_forward", "x1, x2, p=2, compute_mode=None");
  for (const char* name : {"std", "var_mean", "std_mean"}) {
    table.synonym(text("{}.dim", name), text("{}.correction", name),
                  "self, dim, unbiased=True, keepdim=False");
  }
}

}  // namespace

void add_composites(Table& table) {
  add_layers(table);
  add_formulas(table);
  add_shorthands(table);
}

}  // namespace firesteel::aten
