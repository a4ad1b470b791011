// Determinants, powers, roots and exponentials of matrices, and chains of products.
#include <functional>
#include <optional>
#include <vector>

#include "frontends/aten/operators/linalg.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
namespace {

using namespace linalg;

bool is_row_major(const Tensor& a) {
  const std::optional<Layout> layout = layout_of(a, true);
  const Shape strides = contiguous_strides(a.shape());
  for (int axis = 0; layout && axis < a.rank(); ++axis) {
    if (a.shape()[axis].hint() > 1 && layout->strides[axis].hint() != strides[axis].hint())
      return false;
  }
  return layout.has_value();
}

// Eager factorises the transpose of a contiguous matrix, and PyTorch's gradient counts on that.
Determinant determinant_of(Context& context, const Tensor& given) {
  const Value a = Unpacker<SquareMatrices>::get(context, given);
  return determinant(is_row_major(given) ? transposed(a) : a);
}

void add_determinants(Table& table) {
  table.add("_linalg_det", "A", Keep, [](Context& context, const Tensor& a) {
    const Determinant parts = determinant_of(context, a);
    return Values{parts.value, parts.packed, parts.pivots};
  });
  table.add("_linalg_slogdet", "A", Keep, [](Context& context, const Tensor& a) {
    const Determinant parts = determinant_of(context, a);
    return Values{parts.sign, parts.logarithm, parts.packed, parts.pivots};
  });
  table.add("linalg_det", "A", Keep,
            [](Context& context, const Tensor& a) { return determinant_of(context, a).value; });
  table.add("linalg_slogdet", "A", Keep, [](Context& context, const Tensor& a) {
    const Determinant parts = determinant_of(context, a);
    return Values{parts.sign, parts.logarithm};
  });
  table.add("logdet", "self", Keep, [](Context& context, const Tensor& a) {
    const Determinant parts = determinant_of(context, a);
    return where(parts.sign < 0, kNan, parts.logarithm);
  });
  table.synonym("det", "linalg_det", "self");
  table.synonym("slogdet", "linalg_slogdet", "self");
}

Value matrix_power(Context& context, Value a, std::int64_t exponent) {
  a = checked_square(a);
  if (exponent == 0) return with_slope(identity(a, rows(a), rows(a)), a, 0);
  if (exponent < 0) {
    require(context.dtype == a.dtype() && is_float(a.dtype()),
            "a negative power needs float32 or float64");
    a = checked_inverse(to(a, DType::Float64));
  }
  const auto bits = static_cast<std::uint64_t>(exponent);
  OptionalValue power;
  for (std::uint64_t rest = exponent < 0 ? -bits : bits; rest > 0; rest /= 2) {
    if (rest % 2 == 1) power = power ? matmul(*power, a) : a;
    if (rest > 1) a = matmul(a, a);
  }
  return to(*power, context.operand_dtype);
}

Value matrix_exponential(Value a) {
  require(is_float(a.dtype()), "it needs a float dtype");
  // The exponential of the transpose is the transpose of the exponential, and needs no shuffling.
  return to(transposed(exponential(transposed(to(checked_square(a), DType::Float64)))), a.dtype());
}

// Multiplies in the order that is cheapest at the hints.
Value chain_product(Values factors) {
  const int count = static_cast<int>(factors.size());
  require(count >= 2, "it needs at least 2 tensors");
  Axes added;
  if (factors.front().rank() == 1) {
    factors.front() = as_row(factors.front());
    added.push_back(0);
  }
  if (factors.back().rank() == 1) {
    factors.back() = as_column(factors.back());
    added.push_back(1);
  }
  std::vector<double> sides;
  for (const Value factor : factors) {
    require(factor.rank() == 2, "only the first and the last may be vectors, among matrices");
    sides.push_back(static_cast<double>(rows(factor).hint()));
  }
  sides.push_back(static_cast<double>(columns(factors.back()).hint()));

  struct Split {
    double cost = 0;
    int middle = 0;
  };
  // For the factors [first, end).
  std::vector<std::vector<Split>> best(count, std::vector<Split>(count + 1));
  for (int first = count - 2; first >= 0; --first) {
    for (int end = first + 2; end <= count; ++end) {
      best[first][end] = {kInfinity, first + 1};
      for (int middle = first + 1; middle < end; ++middle) {
        const double cost = best[first][middle].cost + best[middle][end].cost +
                            sides[first] * sides[middle] * sides[end];
        if (cost < best[first][end].cost) best[first][end] = {cost, middle};
      }
    }
  }
  const std::function<Value(int, int)> product_of = [&](int first, int end) {
    if (end == first + 1) return factors[first];
    const Value left = product_of(first, best[first][end].middle);
    return matmul(left, product_of(best[first][end].middle, end));
  };
  return squeeze(product_of(0, count), added);
}

Value vandermonde(Value x, const std::optional<Size>& count) {
  x = with_an_axis(is_float(x.dtype()) ? x : to_long(x));
  const Size width = count.value_or(x.shape().back());
  require_sizes(x, is_less(1, width), "N must be greater than 1");
  const Value terms = broadcast(as_column(x), joined(x.shape(), {width}));
  return scan(where(equal(positions(terms, x.rank()), 0), 1, terms), Primitive::Multiply, x.rank());
}

Value dot_along(Value a, Value b, std::int64_t dim) {
  require(is_float(a.dtype()), "it needs a float dtype");
  if (a.rank() == 1 && b.rank() == 1) require_shape(b, a.shape(), "the second vector");
  const Shape shape = broadcast_shape({a, b});
  const Axes axes = wrap_axes({dim}, static_cast<int>(shape.size()));
  return squeeze(sum(stretch(a, shape) * stretch(b, shape), axes), axes);
}

}  // namespace

void add_matrix_functions(Table& table) {
  add_determinants(table);
  table.add("linalg_matrix_power matrix_power", "self, n", Same, matrix_power);
  table.add("linalg_matrix_exp matrix_exp", "self", Same, matrix_exponential);
  table.add("linalg_matrix_sqrth", "self", Keep, [](SquareMatrices a) {
    const auto [root, info] = square_root(a);
    require_success(info, Failure::NoConvergence);
    return root;
  });
  table.add("linalg_multi_dot", "tensors", Same, chain_product);
  table.add("linalg_vander", "x, N=None", Same, vandermonde);
  table.add("linalg_vecdot", "x, y, dim=-1", Same, dot_along);
}

}  // namespace firesteel::aten
