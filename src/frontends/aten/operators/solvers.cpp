// Linear systems, inverses and least squares.
#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "frontends/aten/operators/linalg.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
namespace {

using namespace linalg;
using enum Triangle;

Shape common_batch(Value a, Value b) {
  return broadcast_shape({filled(a, batch_of(a), 0), filled(b, batch_of(b), 0)});
}

Value with_batch(Value a, const Shape& batch) {
  return stretch(a, joined(batch, {rows(a), columns(a)}));
}

// Takes right sides with the batch of the matrices, and gives as many solutions.
using Solver = std::function<Value(Value)>;

// Solves a x = b, or x a^T = b, where the batches broadcast. Right sides that share a matrix become
// further columns, so that no matrix is copied or factorised twice.
Value solve_broadcast(Value a, Value b, bool left, const Solver& solver) {
  require_matrices(b);
  if (!left) return transposed(solve_broadcast(a, transposed(b), true, solver));
  require_sizes(a, is_equal(rows(a), rows(b)), "the matrix and the right side do not fit");
  const Shape batch = common_batch(a, b);
  const int count = static_cast<int>(batch.size());
  const Shape own = joined(Shape(count + 2 - a.rank(), 1), batch_of(a));
  Axes order = {count};
  Size width = columns(b);
  for (int axis = count - 1; axis >= 0; --axis) {
    const bool is_shared =
        own[axis] != batch[axis] && own[axis].hint() == 1 && batch[axis].hint() != 1;
    require_sizes(a, is_equal(own[axis], is_shared ? 1 : batch[axis]),
                  "the batches do not broadcast");
    order.insert(is_shared ? std::ranges::find(order, count) + 1 : order.begin(), axis);
    if (is_shared) width = width * batch[axis];
  }
  order.push_back(count + 1);
  b = permute(with_batch(b, batch), order);
  const Value x = solver(reshape(b, joined(batch_of(a), {rows(a), width})));
  Shape shape = b.shape();
  shape[std::ranges::find(order, count) - order.begin()] = rows(x);
  return permute(reshape(x, shape), inverse_order(order));
}

bool holds_vectors(Value a, Value b) {
  return b.rank() == 1 ||
         (b.rank() == a.rank() - 1 &&
          decide(a, is_same_shape(b.shape(), sub_shape(a.shape(), 0, b.rank())),
                 "the right side holds vectors if it has the shape of the matrices' columns"));
}

// The solution, LU, the pivots and `info`.
Values solve_with_factors(SquareMatrices a, Companion b, bool left, bool raises) {
  const bool has_vectors = holds_vectors(a, b);
  require(left || !has_vectors, "a vector cannot stand on the left");
  Factors factors;
  const Value x = solve_broadcast(a, has_vectors ? as_column(b) : b, left, [&](Value sides) {
    const Solution solution = solve(left ? a : transposed(a), sides);
    factors = left ? solution.factors : lu(detach(a));
    if (raises) require_success(solution.factors.info, Failure::Singular);
    return solution.value;
  });
  return {has_vectors ? squeeze(x, {x.rank() - 1}) : x, factors.packed, factors.pivots,
          factors.info};
}

Value solve_with_triangle(Value a, Value b, bool upper, bool left, bool has_unit_diagonal) {
  const Triangle read = upper == left ? Upper : Lower;
  a = (has_unit_diagonal ? unit_triangle : triangle)(left ? a : transposed(a), read);
  return solve_broadcast(a, b, left, [&](Value sides) { return solve_triangular(a, sides, read); });
}

Values older_solve_triangular(Matrices b, Companion given, bool upper, bool transposes,
                              bool has_unit_diagonal) {
  const Value a = checked_square(given);
  const Value x = solve_with_triangle(transposes ? transposed(a) : a, b, upper != transposes, true,
                                      has_unit_diagonal);
  return {x, with_batch(a, batch_of(x))};
}

Value solve_with_cholesky(Value factor, Value b, bool upper) {
  const Value lower = upper ? transposed(factor) : factor;
  return solve_broadcast(lower, b, true, [&](Value sides) {
    return solve_triangular(transposed(lower), solve_triangular(lower, sides, Lower), Upper);
  });
}

Value cholesky_inverse(SquareMatrices factor, bool upper) {
  require_success(to_long(equal(diagonal(factor, 0, -2, -1), 0)), Failure::Singular);
  return mirror_lower(
      solve_with_cholesky(factor, identity(factor, rows(factor), rows(factor)), upper));
}

Value solve_with_lu(Value packed, Value given, Value b, bool left, bool adjoint) {
  const Value pivots = checked_pivots(given, packed, rows(packed));
  const Value lower = unit_triangle(packed, Lower);
  const Value upper = triangle(packed, Upper);
  return solve_broadcast(packed, b, left, [&](Value x) {
    if (left != adjoint) {
      x = solve_triangular(lower, swap_rows(x, pivots, false), Lower);
      return solve_triangular(upper, x, Upper);
    }
    x = solve_triangular(transposed(upper), x, Lower);
    return swap_rows(solve_triangular(transposed(lower), x, Upper), pivots, true);
  });
}

Value solve_with_ldl(SquareMatrices packed, Raw pivots, Companion b) {
  require(is_integer(pivots.dtype()), "the pivots must be integers");
  require_shape(pivots, joined(batch_of(packed), {rows(packed)}), "the pivots");
  return solve_broadcast(packed, b, true, [&](Value sides) {
    const auto [x, info] = ldl_solve(packed, to(pivots, DType::Int32), sides);
    require_when_run(equal(info, 0), ErrorKind::Runtime, "these are no pivots of ldl_factor");
    return x;
  });
}

// A tensor as a square matrix whose rows are its first `count` axes.
Value as_square(Value a, int count) {
  const Shape shape = a.shape();
  return checked_square(reshape(
      a, {product(sub_shape(shape, 0, count)), product(sub_shape(shape, count, a.rank()))}));
}

Value tensor_inverse(Context& context, Raw a, std::int64_t count) {
  require(count > 0 && count <= a.rank(), "ind must be positive, and at most the rank");
  const int split = static_cast<int>(count);
  const Value inverse = context.apply("linalg_inv", {new_tensor(as_square(a, split))}).value();
  return reshape(inverse,
                 joined(sub_shape(a.shape(), split, a.rank()), sub_shape(a.shape(), 0, split)));
}

Value tensor_solve(Context& context, Raw given, Raw b, const Integers& last) {
  Axes order = all_axes(given);
  for (const std::int64_t dim : last) {
    const int axis = wrap_axis(dim, given.rank());
    require(std::erase(order, axis) == 1, "a number has no dimensions");
    order.push_back(axis);
  }
  const Value a = permute(given, order);
  const Shape shape = sub_shape(a.shape(), b.rank(), a.rank());
  const Tensor matrix = new_tensor(as_square(a, b.rank()));
  return reshape(context.apply("linalg_solve", {matrix, new_tensor(flatten(b))}).value(), shape);
}

void add_systems(Table& table) {
  table.add("_linalg_solve_ex", "A, B, left=True, check_errors=False", Keep, solve_with_factors);
  table.add("linalg_solve_ex", "A, B, left=True, check_errors=False", Keep,
            [](SquareMatrices a, Companion b, bool left, bool raises) {
              const Values results = solve_with_factors(a, b, left, raises);
              return Values{results.front(), results.back()};
            });
  table.add("linalg_solve", "A, B, left=True", Keep, [](SquareMatrices a, Companion b, bool left) {
    return solve_with_factors(a, b, left, true).front();
  });
  table.add("linalg_solve_triangular", "self, B, upper, left=True, unitriangular=False", Keep,
            [](SquareMatrices a, Companion b, bool upper, bool left, bool has_unit_diagonal) {
              return solve_with_triangle(a, b, upper, left, has_unit_diagonal);
            });
  table.add("triangular_solve", "self, A, upper=True, transpose=False, unitriangular=False", Keep,
            older_solve_triangular);
  table.add("cholesky_solve", "self, input2, upper=False", Keep,
            [](Matrices b, Companion factor, bool upper) {
              return solve_with_cholesky(checked_square(factor), b, upper);
            });
  table.add("linalg_lu_solve", "LU, pivots, B, left=True, adjoint=False", Keep,
            [](SquareMatrices packed, Raw pivots, Companion b, bool left, bool adjoint) {
              return solve_with_lu(packed, pivots, b, left, adjoint);
            });
  table.add("lu_solve", "self, LU_data, LU_pivots", Keep,
            [](Matrices b, Companion packed, Raw pivots) {
              return solve_with_lu(checked_square(packed), pivots, b, true, false);
            });
  table.add("linalg_ldl_solve", "LD, pivots, B, hermitian=False", Keep, solve_with_ldl);
  table.add("linalg_tensorsolve", "self, other, dims=None", Keep, tensor_solve);
}

void add_inverses(Table& table) {
  table.add("linalg_inv_ex", "A, check_errors=False", Keep, [](SquareMatrices a, bool raises) {
    const Solution inverse = invert(a);
    if (raises) require_success(inverse.factors.info, Failure::Singular);
    return Values{inverse.value, inverse.factors.info};
  });
  table.add("linalg_inv", "A", Keep, [](SquareMatrices a) { return checked_inverse(a); });
  table.synonym("inverse", "linalg_inv", "self");
  table.add("cholesky_inverse", "self, upper=False", Keep, cholesky_inverse);
  table.add("linalg_tensorinv", "self, ind=2", Keep, tensor_inverse);
}

// Singular values up to max(absolute, relative * the largest) count as zero.
struct Cutoff {
  Value absolute;
  Value relative;
};

Value default_tolerance(const Context& context, Value a) {
  return size_like(a, max(rows(a), columns(a))) * epsilon_of(context.dtype);
}

// Each is a number, a tensor or None.
Cutoff cutoff_of(Context& context, Value a, const Argument& absolute, const Argument& relative) {
  const auto given = [&](const Argument& bound) {
    return to(to_term(context.graph, bound).value, DType::Float64);
  };
  const Value floor = is_none(absolute) ? number_like(a, 0) : given(absolute);
  return {floor,
          is_none(relative) ? where(floor > 0, 0, default_tolerance(context, a)) : given(relative)};
}

PseudoInverse checked_pseudo_inverse(Value a, const Cutoff& cutoff, bool is_symmetric) {
  const PseudoInverse inverse = pseudo_inverse(a, stretch(cutoff.absolute, batch_of(a)),
                                               stretch(cutoff.relative, batch_of(a)), is_symmetric);
  require_success(inverse.info, Failure::NoConvergence);
  return inverse;
}

Value pinv(Context& context, Matrices given, const Argument& absolute, const Argument& relative,
           bool is_symmetric) {
  const Value a = is_symmetric ? checked_square(given) : given;
  return checked_pseudo_inverse(a, cutoff_of(context, a, absolute, relative), is_symmetric).value;
}

Value matrix_rank(Context& context, Matrices a, const Argument& absolute, const Argument& relative,
                  bool is_symmetric) {
  const Value values = singular_values(is_symmetric ? mirror_lower(checked_square(a)) : a);
  const Cutoff cutoff = cutoff_of(context, a, absolute, relative);
  const Value largest = vector_norm(values, kInfinity, {values.rank() - 1});
  const Value is_kept =
      values > maximum(as_column(cutoff.absolute), as_column(cutoff.relative) * largest);
  const Axes last = {is_kept.rank() - 1};
  return squeeze(sum(to_long(is_kept), last), last);
}

// The driver gels, which takes the rank to be full.
Value solve_by_qr(Value a, Value b, bool is_tall) {
  const Qr parts = qr(is_tall ? a : transposed(a), Basis::Reduced);
  const Size k = is_tall ? columns(a) : rows(a);
  const Value q = block(parts.q, 0, 0, rows(parts.q), k);
  const Value r = block(parts.r, 0, 0, k, k);
  // As in LAPACK, the solution for a matrix of zeros is zero.
  const Value is_zero = equal(vector_norm(a, kInfinity, {a.rank() - 2, a.rank() - 1}), 0);
  const Value divisor = where(is_zero, identity(r, k, k), r);
  require_success(to_long(equal(diagonal(divisor, 0, -2, -1), 0)), Failure::Singular);
  return solve_broadcast(a, b, true, [&](Value sides) {
    return where(is_zero, 0,
                 is_tall ? solve_triangular(divisor, matmul(transposed(q), sides), Upper)
                         : matmul(q, solve_triangular(transposed(divisor), sides, Lower)));
  });
}

// The solution, the residuals, the rank and the singular values, as far as the driver gives them.
Values least_squares(Context& context, Matrices a, Companion given, std::optional<double> tolerance,
                     const std::optional<std::string>& named) {
  const std::string driver = named.value_or("gelsy");
  require(driver == "gels" || driver == "gelsy" || driver == "gelsd" || driver == "gelss",
          "the driver must be gels, gelsy, gelsd or gelss");
  const bool has_vectors = given.rank() == a.rank() - 1 && holds_vectors(a, given);
  require(has_vectors || given.rank() == a.rank(),
          "the right side needs a vector for each matrix, or as many dimensions as they have");
  const Value b = has_vectors ? as_column(given) : given;
  const bool is_overdetermined =
      driver != "gelsy" && decide(a, is_less(columns(a), rows(a)),
                                  "there are residuals if there are more rows than columns");
  const Value none = no_result(a);
  Values results = {{}, none, to_long(none), none};
  if (driver == "gels") {
    results[0] = solve_by_qr(a, b, is_overdetermined);
  } else {
    Value relative = default_tolerance(context, a);
    if (tolerance)
      relative = number_like(a, *tolerance < 0 ? epsilon_of(context.dtype) / 2 : *tolerance);
    const PseudoInverse inverse = checked_pseudo_inverse(a, {number_like(a, 0), relative}, false);
    results[0] = solve_broadcast(a, b, true, [&](Value x) { return matmul(inverse.value, x); });
    results[2] = to_long(inverse.rank);
    if (driver != "gelsy") results[3] = inverse.singular_values;
  }
  const Value x = results[0];
  if (is_overdetermined) {
    const Axes down = {x.rank() - 2};
    const Value gap = matmul(with_batch(a, batch_of(x)), x) - with_batch(b, batch_of(x));
    results[1] = squeeze(sum(square(gap), down), down);
  }
  if (is_overdetermined && driver != "gels") {
    // Eager would give an empty tensor, which may have another number of dimensions.
    const Value is_full = as_column(equal(results[2], size_like(results[2], columns(a))));
    results[1] = check(results[1], stretch(is_full, results[1].shape()), ErrorKind::Runtime,
                       "a matrix that lacks full rank has no residuals");
  }
  if (has_vectors) results[0] = squeeze(x, {x.rank() - 1});
  return results;
}

void add_least_squares(Table& table) {
  using Bound = const Argument&;
  constexpr std::string_view kBounds = "self, atol=None, rtol=None, hermitian=False";
  table.add("linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_float", kBounds, Keep, pinv);
  table.add("linalg_pinv linalg_pinv.rcond_tensor", "self, rcond, hermitian=False", Keep,
            [](Context& context, Matrices a, Bound relative, bool is_symmetric) {
              return pinv(context, a, {}, relative, is_symmetric);
            });
  table.add("pinverse", "self, rcond=1e-15", Keep,
            [](Context& context, Matrices a, Bound relative) {
              return pinv(context, a, {}, relative, false);
            });
  table.add("linalg_matrix_rank.atol_rtol_float", kBounds, Keep, matrix_rank);
  table.add("linalg_matrix_rank.atol_rtol_tensor", "input, atol=None, rtol=None, hermitian=False",
            Keep, matrix_rank);
  table.add("linalg_matrix_rank", "self, tol, hermitian=False", Keep,
            [](Context& context, Matrices a, Bound absolute, bool is_symmetric) {
              return matrix_rank(context, a, absolute, 0.0, is_symmetric);
            });
  table.synonym("linalg_matrix_rank.tol_tensor", "linalg_matrix_rank",
                "input, tol, hermitian=False");
  table.add("linalg_lstsq", "self, b, rcond=None, driver=None", Keep, least_squares);
}

}  // namespace

void add_solvers(Table& table) {
  add_systems(table);
  add_inverses(table);
  add_least_squares(table);
}

}  // namespace firesteel::aten
