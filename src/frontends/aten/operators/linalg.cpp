#include "frontends/aten/operators/linalg.h"

#include <string>

namespace firesteel::aten {
namespace {

std::string_view cause_of(Failure failure) {
  switch (failure) {
    case Failure::Singular: return "the input matrix is singular";
    case Failure::Indefinite: return "the input is not positive-definite";
    case Failure::NoConvergence: break;
  }
  return "the algorithm failed to converge, as it does if the input has non-finite values";
}

// PyTorch's composites end in this, and name themselves.
void check_errors(Raw info, const std::string& caller) {
  const auto names = [&](std::string_view word) { return caller.find(word) != std::string::npos; };
  require_success(info, names("inv") || names("solve") || names("factor") ? Failure::Singular
                        : names("cholesky")                               ? Failure::Indefinite
                                                                          : Failure::NoConvergence);
}

}  // namespace

void unpack(Context& context, const Argument& argument, Matrices& matrices) {
  const Value a = to_tensor(argument).value();
  support(!is_complex(a.dtype()), "a complex matrix");
  require(a.dtype() == DType::Float32 || a.dtype() == DType::Float64,
          "it needs float32 or float64, not {}", name_of(a.dtype()));
  require_matrices(a);
  context.dtype = a.dtype();
  context.operand_dtype = DType::Float64;
  matrices = {to(a, DType::Float64)};
}

void unpack(Context& context, const Argument& argument, SquareMatrices& matrices) {
  matrices = {checked_square(Unpacker<Matrices>::get(context, argument))};
}

void unpack(Context& context, const Argument& argument, Companion& companion) {
  const Value x = to_tensor(argument).value();
  require(x.dtype() == context.dtype, "the dtypes {} and {} must be equal", name_of(context.dtype),
          name_of(x.dtype()));
  companion = {to(x, DType::Float64)};
}

void require_matrices(Value a) { require(a.rank() >= 2, "a matrix needs at least 2 dimensions"); }

Value checked_square(Value a) {
  require_matrices(a);
  const Size n = linalg::rows(a);
  require_sizes(a, is_equal(n, linalg::columns(a)), "the matrices must be square");
  return with_sizes_spelled(a, joined(linalg::batch_of(a), {n, n}));
}

void require_success(Value info, Failure failure) {
  require_when_run(equal(info, 0), ErrorKind::Runtime,
                   text("{}: {}", linalg::kMatrixFault, cause_of(failure)));
}

Value checked_inverse(Value a) {
  const linalg::Solution inverse = linalg::invert(a);
  require_success(inverse.factors.info, Failure::Singular);
  return inverse.value;
}

Value singular_values(Value a) {
  const linalg::Svd parts = linalg::svd(a, linalg::Basis::None);
  require_success(parts.info, Failure::NoConvergence);
  return parts.values;
}

Value checked_pivots(Value pivots, Value packed, const Size& count) {
  require(pivots.dtype() == DType::Int32, "the pivots must be int32");
  const Shape shape = joined(linalg::batch_of(packed), {count});
  require_shape(pivots, shape, "the pivots");
  const Value row = to_long(pivots);
  require_when_run((row >= 1) & (row <= size_like(row, linalg::rows(packed))), ErrorKind::Runtime,
                   "the pivots must lie between 1 and the number of rows");
  return with_sizes_spelled(pivots, shape);
}

void add_linalg(Table& table) {
  table.add("_linalg_check_errors", "info, api_name, is_matrix", Keep, check_errors);
  add_factorizations(table);
  add_solvers(table);
  add_matrix_functions(table);
  add_matrix_norms(table);
}

}  // namespace firesteel::aten
