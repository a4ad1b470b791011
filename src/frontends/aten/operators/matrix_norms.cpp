// Norms and condition numbers of matrices.
#include <cmath>
#include <string>

#include "frontends/aten/operators/linalg.h"

namespace firesteel::aten {
namespace {

using namespace linalg;

// A number, or the name "fro" or "nuc".
struct MatrixOrder {
  double number = 0;
  std::string name;

  bool needs_singular_values() const { return name == "nuc" || std::abs(number) == 2; }
};

void unpack(Context& context, const Argument& argument, MatrixOrder& order) {
  if (const auto* name = std::get_if<std::string>(&argument)) {
    order.name = *name;
  } else {
    order.number = is_none(argument) ? 2 : Unpacker<double>::get(context, argument);
  }
  const double size = std::abs(order.number);
  require(order.name == "fro" || order.name == "nuc" || size == 1 || size == 2 || size == kInfinity,
          "a matrix has no norm of the order {}", to_string(argument));
}

// Over the last two axes, which stay.
Value norm_of_matrices(Value a, const MatrixOrder& order) {
  const int last = a.rank() - 1;
  if (order.name == "fro") return vector_norm(a, 2, {last - 1, last});
  if (std::isinf(order.number)) a = transposed(a);
  const Value row = order.needs_singular_values()
                        ? to(as_row(singular_values(to(a, DType::Float64))), a.dtype())
                        : vector_norm(a, 1, {last - 1});
  if (order.name == "nuc") return sum(row, {last});
  if (order.number > 0) return vector_norm(row, kInfinity, {last});
  require_sizes(a, is_positive(columns(row)), "this norm has no value for an empty dimension");
  return reduce(row, Primitive::Minimum, {last});
}

Value matrix_norm(Value x, const MatrixOrder& order, const Integers& dims, bool keepdim,
                  OptionalDType dtype) {
  require_matrices(x);
  require(dims.size() == 2, "a matrix norm needs two dimensions");
  const DType result = dtype.value_or(x.dtype());
  require(is_float(x.dtype()) && is_float(result), "it needs a float dtype");
  require(!is_half(result) || !order.needs_singular_values(), "it needs float32 or float64");
  const Axes reduced = wrap_axes(dims, x.rank());
  Axes moved = all_axes(x);
  for (const std::int64_t dim : dims) {
    std::erase(moved, wrap_axis(dim, x.rank()));
    moved.push_back(wrap_axis(dim, x.rank()));
  }
  const Value norm = norm_of_matrices(permute(widen(to(x, result)), moved), order);
  const Value kept = to(permute(norm, inverse_order(moved)), result);
  return keepdim ? kept : squeeze(kept, reduced);
}

// With an order, two dimensions make it the norm of a matrix.
Tensor vector_or_matrix_norm(Context& context, const Tensor& x, const Argument& order,
                             const Argument& dims, bool keepdim, const Argument& dtype) {
  const std::int64_t count =
      is_none(dims) ? x.rank() : std::ssize(Unpacker<Integers>::get(context, dims));
  require(count == 1 || count == 2 || (is_none(order) && is_none(dims)),
          "it needs one or two dimensions");
  if (is_none(order) || (count == 1 && !std::holds_alternative<std::string>(order))) {
    return context.apply("linalg_vector_norm",
                         {x, is_none(order) ? Size(2) : order, dims, keepdim, dtype});
  }
  const Argument both = is_none(dims) ? List{Size(0), Size(1)} : dims;
  return context.apply("linalg_matrix_norm", {x, order, both, keepdim, dtype});
}

Value condition_number(Matrices given, const MatrixOrder& order) {
  const int last = given.rank() - 1;
  if (std::abs(order.number) == 2) {
    if (decide(given, is_equal(min(rows(given), columns(given)), 0), "an empty matrix gives 0"))
      return filled(given, batch_of(given), 0);
    const Value values = singular_values(given);
    const Value largest = select(values, last - 1, 0);
    const Value smallest = select(values, last - 1, values.size(last - 1) - 1);
    return order.number > 0 ? largest / smallest : smallest / largest;
  }
  const Value a = checked_square(given);
  const Solution inverse = invert(a);
  const Value is_singular = as_matrix(inverse.factors.info > 0);
  const Value ratio = norm_of_matrices(a, order) *
                      norm_of_matrices(where(is_singular, kInfinity, inverse.value), order);
  return squeeze(where(is_nan(ratio), kInfinity, ratio), {last - 1, last});
}

}  // namespace

void add_matrix_norms(Table& table) {
  table.add("linalg_matrix_norm", "self, ord, dim=[-2,-1], keepdim=False, dtype=None", Keep,
            matrix_norm);
  table.add("linalg_matrix_norm.str_ord", "self, ord='fro', dim=[-2,-1], keepdim=False, dtype=None",
            Keep, matrix_norm);
  table.add("linalg_norm", "self, ord=None, dim=None, keepdim=False, dtype=None", Keep,
            vector_or_matrix_norm);
  table.add("linalg_norm.ord_str", "self, ord, dim=None, keepdim=False, dtype=None", Keep,
            vector_or_matrix_norm);
  table.add("nuclear_norm", "self, keepdim=False", Keep, [](Value x, bool keepdim) {
    require(x.rank() == 2, "it needs a matrix");
    return matrix_norm(x, {.name = "nuc"}, {0, 1}, keepdim, {});
  });
  table.add("nuclear_norm.dim", "self, dim, keepdim=False", Keep,
            [](Value x, const Integers& dims, bool keepdim) {
              return matrix_norm(x, {.name = "nuc"}, dims, keepdim, {});
            });
  table.add("frobenius_norm.dim", "self, dim, keepdim=False", Keep,
            [](Context& context, const Tensor& x, const Argument& dims, bool keepdim) {
              return context.apply("linalg_vector_norm", {x, Size(2), dims, keepdim});
            });
  table.add("linalg_cond", "self, p=None", Keep, condition_number);
  table.add("linalg_cond.p_str", "self, p", Keep, condition_number);
}

}  // namespace firesteel::aten
