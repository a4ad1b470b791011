#include <cmath>

#include "frontends/aten/families.h"
#include "frontends/aten/operators/elementary.h"
#include "passes/autodiff/recurrences.h"

namespace firesteel::aten {
namespace {

using OptionalDim = std::optional<std::int64_t>;

// No dimensions stand for all of them.
Axes axes_of(Value x, const Integers& dims) {
  return dims.empty() ? all_axes(x) : wrap_axes(dims, x.rank());
}

Value kept_if(bool keepdim, Value x, const Axes& axes) { return keepdim ? x : squeeze(x, axes); }

// For the operand of a root, whose slope at 0 is infinite. Eager takes it to be 0.
Value gated_at_zero(Value x) { return gated(x, not_equal(x, 0)); }

// Sums and products of integers are int64 unless the caller says otherwise.
Value accumulated(Value x, OptionalDType dtype) {
  return to(x, dtype.value_or(is_float(part_type(x.dtype())) ? x.dtype() : DType::Int64));
}

template <Primitive (*Combiner)(DType)>
Value accumulate(Value x, const Integers& dims, bool keepdim, OptionalDType dtype) {
  const Axes axes = axes_of(x, dims);
  x = accumulated(x, dtype);
  // Even a sum of one number starts from +0.0.
  if (x.rank() == 0) return accumulate<Combiner>(flatten(x), {}, false, x.dtype());
  return kept_if(keepdim, to(reduce(widen(x), Combiner(x.dtype()), axes), x.dtype()), axes);
}

template <Primitive (*Combiner)(DType)>
Value cumulate(Value x, std::int64_t dim, OptionalDType dtype) {
  x = accumulated(x, dtype);
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return x;
  // As in eager, a long float32 running total does not drift.
  const bool is_single = part_type(x.dtype()) == DType::Float32;
  const Value wide = is_single ? to(x, promote_types(x.dtype(), DType::Float64)) : widen(x);
  return to(scan(wide, Combiner(x.dtype()), axis), x.dtype());
}

Value average(Value x, const Integers& dims, bool keepdim, OptionalDType wanted) {
  const DType dtype = wanted.value_or(x.dtype());
  require(is_float(part_type(dtype)), "it needs a float dtype");
  const Axes axes = axes_of(x, dims);
  if (x.rank() == 0) return average(flatten(x), {}, false, dtype);
  return kept_if(keepdim, to(mean(to(x, compute_type(dtype)), axes), dtype), axes);
}

template <Primitive Extreme>
Value extreme(Value x, const Integers& dims, bool keepdim) {
  const Axes axes = axes_of(x, dims);
  for (const int axis : axes)
    require_sizes(x, is_at_most(1, x.size(axis)), "a reduced dimension must not be empty");
  return kept_if(keepdim, reduce(x, Extreme, axes), axes);
}

// The first of equal extremes wins, and a NaN beats every number.
template <Primitive Extreme>
Values extreme_and_position(Value x, std::int64_t dim, bool keepdim) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, to_long(zeros_like(x))};
  const Value best = extreme<Extreme>(x, {axis}, true);
  const Value hits = is_float(x.dtype()) ? equal(x, best) | is_nan(x) : equal(x, best);
  const Value position = first_true(hits, axis);
  return {kept_if(keepdim, with_gradient_of(best, take_along(x, axis, position)), {axis}),
          kept_if(keepdim, position, {axis})};
}

template <Primitive Extreme>
Value extreme_position(Value x, OptionalDim dim, bool keepdim) {
  if (dim) return extreme_and_position<Extreme>(x, *dim, keepdim)[1];
  return reshape(extreme_and_position<Extreme>(flatten(x), 0, false)[1],
                 Shape(keepdim ? x.rank() : 0, 1));
}

// Here the last of equal extremes wins.
template <Primitive Extreme>
Values running_extreme(Value x, std::int64_t dim) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, to_long(zeros_like(x))};
  const Value best = scan(x, Extreme, axis);
  return {best,
          scan(where(equal(x, best) | is_nan(x), positions(x, axis), 0), Primitive::Maximum, axis)};
}

// Each round doubles the number of terms that an element holds.
Value log_cumsum_exp(Value x, std::int64_t dim) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return x;
  const Size size = x.size(axis);
  const DType dtype = x.dtype();
  x = to(x, DType::Float64);  // As in eager. Large totals would lose the gradient's digits.
  if (!size.is_constant()) {
    const int last = x.rank() - 1;
    return to(move_axis(autodiff::running_log_sum(move_axis(x, axis, last)), last, axis), dtype);
  }
  for (std::int64_t span = 1; span < size.constant(); span *= 2) {
    const Value merged =
        log_add_exp(narrow(x, axis, 0, size - span), narrow(x, axis, span, size - span));
    x = concatenate(Values{narrow(x, axis, 0, span), merged}, axis);
  }
  return to(x, dtype);
}

// Unlike elsewhere, an empty list of dimensions reduces nothing. uint8 stays uint8.
template <Primitive Combiner>
Value quantify(Value x, const std::optional<Integers>& dims, bool keepdim) {
  const Axes axes = dims ? wrap_axes(*dims, x.rank()) : all_axes(x);
  const Value result = kept_if(keepdim, reduce(truth(x), Combiner, axes), axes);
  return x.dtype() == DType::UInt8 ? to(result, DType::UInt8) : result;
}

Value count_nonzero(Value x, const Integers& dims) {
  return accumulate<sum_combiner>(truth(x), dims, false, {});
}

template <bool Root>
Values spread_and_mean(Value x, const Integers& dims, std::optional<Scalar> correction,
                       bool keepdim) {
  require(is_float(part_type(x.dtype())), "it needs a float dtype");
  const Axes axes = axes_of(x, dims);
  const Operand lost = correction ? Operand(real_part(*correction)) : 1;
  Value spread = variance(real_part(x), axes, lost);
  if (is_complex(x.dtype())) spread = spread + variance(imaginary_part(x), axes, lost);
  return {kept_if(keepdim, Root ? sqrt(gated_at_zero(spread)) : spread, axes),
          kept_if(keepdim, mean(x, axes), axes)};
}

template <bool Root>
Value spread(Value x, const Integers& dims, std::optional<Scalar> correction, bool keepdim) {
  return spread_and_mean<Root>(x, dims, correction, keepdim)[0];
}

using Order = std::optional<Term>;

// An order that is known only at run time, as under dynamic=True, chooses among all formulas.
Value norm_of_order(Value x, const Order& order, const Axes& axes) {
  if (!order) return vector_norm(x, 2, axes);
  if (const auto fixed = known(order->value)) return vector_norm(x, *fixed, axes);
  const Value p = to(order->value, x.dtype());
  const Value finite = where(is_infinite(p) | equal(p, 0), 1, p);
  Value result = pow(sum(pow(abs(x), finite), axes), 1 / finite);
  for (const double special : {0.0, 2.0, kInfinity, -kInfinity}) {
    result = where(equal(p, special), vector_norm(x, special, axes), result);
  }
  return result;
}

Value norm(Value x, const Order& order, const Integers& dims, bool keepdim, OptionalDType dtype) {
  support(!order || !is_complex(order->value.dtype()), "a complex order");
  require(!dtype || is_complex(*dtype) == is_complex(x.dtype()),
          "dtype must be complex if and only if the input is");
  x = to(x, dtype.value_or(x.dtype()));
  if (is_complex(x.dtype())) x = magnitude(x);
  require(is_float(x.dtype()), "it needs a float dtype");
  const Axes axes = axes_of(x, dims);
  return kept_if(keepdim, to(norm_of_order(widen(x), order, axes), x.dtype()), axes);
}

Value renorm(Value x, const Order& order, std::int64_t dim, Scalar limit) {
  Axes others = all_axes(x);
  std::erase(others, wrap_axis(dim, x.rank()));
  const Value norms = norm_of_order(x, order, others);
  return x * where(norms > limit, limit / (norms + 1e-7), 1);
}

Value pairwise_distances(Value a, Value b, const Order& order) {
  require(a.rank() >= 2 && b.rank() >= 2, "both need at least 2 dimensions");
  require_sizes(a, is_equal(a.shape().back(), b.shape().back()), "both need as many columns");
  const Value differences = unsqueeze(a, a.rank() - 1) - unsqueeze(b, b.rank() - 2);
  const int last = differences.rank() - 1;
  return squeeze(norm_of_order(differences, order, {last}), {last});
}

// The pairs i < j in order. Counted from the end, the rows hold 1, 2, 3, ... pairs.
Value distances_within(Value x, const Order& order) {
  require(x.rank() == 2, "it needs a matrix");
  const Size rows = x.size(0);
  const Value back = reverse(iota(*x.graph, rows * (rows - 1) / 2), 0);
  const Value row = to_long((sqrt(to(back * 8 + 1, DType::Float64)) - 1) * 0.5);
  const Value last = size_like(back, rows - 1);
  const Value differences =
      take(x, 0, last - 1 - row) - take(x, 0, last - (back - ((row * (row + 1)) >> 1)));
  return squeeze(norm_of_order(differences, order, {1}), {1});
}

void add_totals(Table& table) {
  table.add("sum.dim_IntList", "self, dim, keepdim=False, dtype=None", Keep,
            accumulate<sum_combiner>);
  table.add("sum", "self, dtype=None", Keep, [](Value x, OptionalDType dtype) {
    return accumulate<sum_combiner>(x, {}, false, dtype);
  });
  table.add("nansum", "self, dim=None, keepdim=False, dtype=None", Keep,
            [](Value x, const Integers& dims, bool keepdim, OptionalDType dtype) {
              return accumulate<sum_combiner>(where(is_nan(widen(x)), 0, x), dims, keepdim, dtype);
            });
  table.add("prod.dim_int", "self, dim, keepdim=False, dtype=None", Keep,
            accumulate<product_combiner>);
  table.add("prod", "self, dtype=None", Keep, [](Value x, OptionalDType dtype) {
    return accumulate<product_combiner>(x, {}, false, dtype);
  });
  table.add("mean.dim", "self, dim, keepdim=False, dtype=None", Keep, average);
  table.add("mean", "self, dtype=None", Keep,
            [](Value x, OptionalDType dtype) { return average(x, {}, false, dtype); });
  table.add("trace", "self", Keep, [](Value x) {
    require(x.rank() == 2, "it needs a matrix");
    return accumulate<sum_combiner>(diagonal(x, 0, 0, 1), {}, false, {});
  });
  table.add("count_nonzero", "self, dim=None", Keep, count_nonzero);
  table.add("count_nonzero.dim_IntList", "self, dim", Keep, count_nonzero);
  table.add("logsumexp", "self, dim, keepdim=False", ToFloat,
            [](Value x, const Integers& dims, bool keepdim) {
              return kept_if(keepdim, log_sum_exp(x, axes_of(x, dims)), axes_of(x, dims));
            });
  table.add("cumsum", "self, dim, dtype=None", Keep, cumulate<sum_combiner>);
  table.add("cumprod", "self, dim, dtype=None", Keep, cumulate<product_combiner>);
  table.add("logcumsumexp", "self, dim", Same, log_cumsum_exp);
}

template <Primitive Extreme>
void add_extremes(Table& table, std::string_view name, std::string_view quantifier) {
  table.add(name, "self", Same, [](Value x) { return extreme<Extreme>(x, {}, false); });
  table.add(text("{}.dim", name), "self, dim, keepdim=False", Same, extreme_and_position<Extreme>);
  table.add(text("a{}", name), "self, dim=[], keepdim=False", Same, extreme<Extreme>);
  table.add(text("arg{}", name), "self, dim=None, keepdim=False", Same, extreme_position<Extreme>);
  table.add(text("cum{}", name), "self, dim", Same, running_extreme<Extreme>);
  table.add(quantifier, "self", Keep, [](Value x) { return quantify<Extreme>(x, {}, false); });
  table.add(text("{}.dim", quantifier), "self, dim, keepdim=False", Keep, quantify<Extreme>);
  table.add(text("{}.dims", quantifier), "self, dim=None, keepdim=False", Keep, quantify<Extreme>);
}

void add_spreads_and_norms(Table& table) {
  constexpr std::string_view kParameters = "self, dim=None, correction=None, keepdim=False";
  table.add("var.correction", kParameters, Same, spread<false>);
  table.add("std.correction", kParameters, Same, spread<true>);
  table.add("var_mean.correction", kParameters, Same, spread_and_mean<false>);
  table.add("std_mean.correction", kParameters, Same, spread_and_mean<true>);
  table.add("var.dim", "self, dim, unbiased=True, keepdim=False", Same, spread<false>);
  table.add(
      "linalg_vector_norm", "self, ord=2, dim=None, keepdim=False, dtype=None", Keep,
      [](Value x, const Order& order, const Integers& dims, bool keepdim, OptionalDType dtype) {
        if (const double p = order ? known(order->value).value_or(2) : 2; p < 0 || p == kInfinity) {
          require_sizes(x, is_at_most(1, count_along(x, axes_of(x, dims))),
                        "this norm has no value for an empty dimension");
        }
        return norm(x, order, dims, keepdim, dtype);
      });
  table.add("norm.ScalarOpt_dim_dtype", "self, p, dim, keepdim, dtype", Keep, norm);
  table.add("norm.ScalarOpt_dim", "self, p, dim, keepdim=False", Keep,
            [](Value x, const Order& order, const Integers& dims, bool keepdim) {
              return norm(x, order, dims, keepdim, {});
            });
  table.add("norm.ScalarOpt_dtype", "self, p, dtype", Keep,
            [](Value x, const Order& order, OptionalDType dtype) {
              return norm(x, order, {}, false, dtype);
            });
  table.add("norm.Scalar", "self, p=2", Keep,
            [](Value x, const Order& order) { return norm(x, order, {}, false, {}); });
  table.add("dist", "self, other, p=2", Promote,
            [](Value a, Value b, const Order& order) { return norm(a - b, order, {}, false, {}); });
  table.add("renorm", "self, p, dim, maxnorm", Same, renorm);
  table.add("_cdist_forward", "x1, x2, p, compute_mode", Same, pairwise_distances);
  table.add("_euclidean_dist", "x1, x2", Same,
            [](Value a, Value b) { return pairwise_distances(a, b, {}); });
  table.add("_pdist_forward", "self, p=2", Same, distances_within);
}

}  // namespace

// In two passes, which keeps it accurate when the mean is large.
Value variance(Value x, const Axes& axes, Operand correction) {
  const Size count = count_along(x, axes);
  Value freedom = maximum(size_like(x, count) - correction, 0);
  if (!provably_less(0, count)) freedom = freedom * size_like(x, is_positive(count));
  return sum(square(x - mean(x, axes)), axes) / freedom;
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value largest = reduce(x, Primitive::Maximum, axes);
  const Value shift = detach(where(is_infinite(largest), 0, largest));
  return log(sum(exp(x - shift), axes)) + shift;
}

Value vector_norm(Value x, double order, const Axes& axes) {
  if (order == 2)
    return count_along(x, axes) == 1 ? abs(x) : sqrt(gated_at_zero(sum(square(x), axes)));
  if (order == 1) return sum(abs(x), axes);
  if (order == 0) return sum(to(truth(x), x.dtype()), axes);
  if (order == kInfinity) return maximum(reduce(abs(x), Primitive::Maximum, axes), 0);
  if (order == -kInfinity) return reduce(abs(x), Primitive::Minimum, axes);
  return pow(gated_at_zero(sum(pow(gated_at_zero(abs(x)), order), axes)), 1 / order);
}

Value first_true(Value hits, int axis) {
  // Narrow positions fill a vector twice as well.
  const Size size = hits.size(axis);
  const bool narrow = provably_at_most(size, std::numeric_limits<std::int32_t>::max());
  const Value index = to(positions(hits, axis), narrow ? DType::Int32 : DType::Int64);
  return to_long(reduce(where(hits, index, size_like(index, size)), Primitive::Minimum, {axis}));
}

void add_reductions(Table& table) {
  add_totals(table);
  add_extremes<Primitive::Maximum>(table, "max", "any");
  add_extremes<Primitive::Minimum>(table, "min", "all");
  table.add("aminmax", "self, dim=None, keepdim=False", Same,
            [](Value x, const Integers& dims, bool keepdim) {
              return Values{extreme<Primitive::Minimum>(x, dims, keepdim),
                            extreme<Primitive::Maximum>(x, dims, keepdim)};
            });
  table.add("_is_all_true", "self", Keep,
            [](Value x) { return quantify<Primitive::Minimum>(x, {}, false); });
  table.add("_is_any_true", "self", Keep,
            [](Value x) { return quantify<Primitive::Maximum>(x, {}, false); });
  add_spreads_and_norms(table);
  table.derive("sum.IntList_out", Form::Out, "sum.dim_IntList");
  table.derive("mean.out", Form::Out, "mean.dim");
  table.derive("cumsum.out", Form::Out, "cumsum");
}

}  // namespace firesteel::aten
