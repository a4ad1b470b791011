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

// Of the norms of matrices, only Frobenius's is that of a vector.
Tensor linalg_norm(Context& context, const Tensor& x, const Argument& order, const Argument& dims,
                   bool keepdim, const Argument& dtype) {
  const auto* listed = std::get_if<List>(&dims);
  const auto* word = std::get_if<std::string>(&order);
  const std::int64_t count = listed != nullptr ? std::ssize(*listed) : is_none(dims) ? x.rank() : 1;
  support(is_none(order) || (word != nullptr ? *word == "fro" && count == 2 : count == 1),
          "this matrix norm");
  return context.apply(
      "linalg_vector_norm",
      {x, is_none(order) || word != nullptr ? Size(2) : order, dims, keepdim, dtype});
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
  const auto per_channel = [&](Value vector) { return along(vector, 1, x.rank()); };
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

using Any = const Argument&;

void add_layers(Table& table) {
  table.elementwise("selu", "self", Keep, [](Context& context, Any x) {
    return context.apply("elu", {x, 1.6732632423543772, 1.0507009873554805});
  });
  table.add("prelu", "self, weight", Keep, [](Context& context, const Tensor& x, Any weights) {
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
  table.add(
      "embedding_bag.padding_idx",
      "weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, "
      "include_last_offset, padding_idx",
      Keep,
      [](Context& context, const Tensor& weights, Any indices, Any offsets, Any scale, Any mode,
         Any sparse, Any factors, Any include_last, std::optional<std::int64_t> padding) {
        const Size row =
            padding && *padding < 0 ? weights.shape().at(0) + *padding : Size(padding.value_or(-1));
        return context.apply_all("_embedding_bag", {weights, indices, offsets, scale, mode, sparse,
                                                    factors, include_last, row});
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
  table.add("linalg_norm", "self, ord=None, dim=None, keepdim=False, dtype=None", Keep,
            linalg_norm);
  table.add("linalg_norm.ord_str", "self, ord, dim=None, keepdim=False, dtype=None", Keep,
            linalg_norm);
  for (const char* name : {"std", "var_mean", "std_mean"}) {
    table.synonym(text("{}.dim", name), text("{}.correction", name),
                  "self, dim, unbiased=True, keepdim=False");
  }
  table.add("var", "self, unbiased=True", Keep, [](Context& context, Any x, Any unbiased) {
    return context.apply("var.dim", {x, Argument{}, unbiased});
  });
  table.add("std", "self, unbiased=True", Keep, [](Context& context, Any x, Any unbiased) {
    return context.apply("std.dim", {x, Argument{}, unbiased});
  });
}

}  // namespace

void add_composites(Table& table) {
  add_layers(table);
  add_formulas(table);
}

}  // namespace firesteel::aten
