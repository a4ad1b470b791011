// Cholesky, LU, LDL, QR, eigenvalues, SVD and the polar form.
#include <string>

#include "frontends/aten/operators/linalg.h"

namespace firesteel::aten {
namespace {

using namespace linalg;
using enum Triangle;

Values cholesky_with_info(SquareMatrices a, bool upper, bool raises) {
  const auto [factor, info] = cholesky(upper ? transposed(a) : a);
  if (raises) require_success(info, Failure::Indefinite);
  return {upper ? transposed(factor) : factor, info};
}

Values lu_with_info(Matrices a, bool pivot, bool raises) {
  support(pivot, "LU without pivoting");
  const auto [packed, pivots, info] = lu(a);
  // For this one, eager's error is no LinAlgError.
  if (raises) require_when_run(equal(info, 0), ErrorKind::Runtime, "the input matrix is singular");
  return {packed, pivots, info};
}

Value permutation_matrix(Value packed, Value pivots) {
  return swap_rows(identity(packed, rows(packed), rows(packed)), pivots, true);
}

Values unpacked(Value permutation, Value packed) {
  const Size k = min(rows(packed), columns(packed));
  return {permutation, unit_triangle(block(packed, 0, 0, rows(packed), k), Lower),
          triangle(block(packed, 0, 0, k, columns(packed)), Upper)};
}

Values lu_unpack(Matrices packed, Raw pivots, bool with_factors, bool with_permutation) {
  const Value none = no_result(packed);
  const Size k = min(rows(packed), columns(packed));
  const Value permutation =
      with_permutation ? permutation_matrix(packed, checked_pivots(pivots, packed, k)) : none;
  return with_factors ? unpacked(permutation, packed) : Values{permutation, none, none};
}

Values ldl_with_info(SquareMatrices a, Unused /*hermitian*/, bool raises) {
  const auto [packed, pivots, info] = ldl(a);
  if (raises) require_success(info, Failure::Singular);
  return {packed, pivots, info};
}

Values without_info(Values results) {
  results.pop_back();
  return results;
}

void add_triangular_factors(Table& table) {
  table.add("linalg_cholesky_ex", "self, upper=False, check_errors=False", Keep,
            cholesky_with_info);
  table.add("linalg_cholesky", "self, upper=False", Keep,
            [](SquareMatrices a, bool upper) { return cholesky_with_info(a, upper, true)[0]; });
  table.add("linalg_lu_factor_ex", "A, pivot=True, check_errors=False", Keep, lu_with_info);
  table.add("linalg_lu_factor", "A, pivot=True", Keep,
            [](Matrices a, bool pivot) { return without_info(lu_with_info(a, pivot, true)); });
  // Eager never raises here.
  table.add("_lu_with_info", "self, pivot=True, check_errors=True", Keep,
            [](Matrices a, bool pivot) { return lu_with_info(a, pivot, false); });
  table.add("linalg_lu", "A, pivot=True", Keep, [](Matrices a, bool pivot) {
    const Values factors = lu_with_info(a, pivot, false);
    return unpacked(permutation_matrix(a, factors[1]), factors[0]);
  });
  table.add("lu_unpack", "LU_data, LU_pivots, unpack_data=True, unpack_pivots=True", Keep,
            lu_unpack);
  table.add("linalg_ldl_factor_ex", "self, hermitian=False, check_errors=False", Keep,
            ldl_with_info);
  table.add("linalg_ldl_factor", "self, hermitian=False", Keep,
            [](SquareMatrices a) { return without_info(ldl_with_info(a, {}, true)); });
}

Values qr_in_mode(Matrices a, const std::string& mode) {
  require(mode == "reduced" || mode == "complete" || mode == "r",
          "the mode must be reduced, complete or r");
  if (mode == "r") return {no_result(a), qr(a, Basis::None).r};
  const auto [q, r] = qr(a, mode == "complete" ? Basis::Complete : Basis::Reduced);
  return {q, r};
}

// Q x, or Q^T x. The product of the reflectors I - tau v v^T is I - V S^-1 diag(tau) V^T, where S
// is the unit upper triangle of diag(tau) V^T V.
Value reflect(Value packed, Value factors, Value x, bool transposes) {
  require(factors.rank() == packed.rank() - 1, "tau needs one dimension less than the input");
  const Size k = factors.shape().back();
  require_shape(factors, joined(batch_of(packed), {k}), "tau");
  require_sizes(x, is_at_most(k, min(rows(packed), columns(packed))), "tau is too long");
  const Value v = unit_triangle(block(packed, 0, 0, rows(packed), k), Lower);
  const Value tau = as_column(factors);
  const Value s = unit_triangle(tau * matmul(transposed(v), v), Upper);
  const Value along_v = matmul(transposed(v), x);
  return x - matmul(v, transposes ? tau * solve_triangular(transposed(s), along_v, Lower)
                                  : solve_triangular(s, tau * along_v, Upper));
}

Value householder_product(Matrices packed, Companion factors) {
  require_sizes(packed, is_at_most(columns(packed), rows(packed)),
                "the input must not have more columns than rows");
  return reflect(packed, factors, identity(packed, rows(packed), columns(packed)), false);
}

Value multiply_by_q(Matrices packed, Companion factors, Companion other, bool left,
                    bool transposes) {
  require_matrices(other);
  const Value x = left ? other : transposed(other);
  require_shape(x, joined(batch_of(packed), {rows(packed), columns(x)}), "the other operand");
  require_shape(factors, joined(batch_of(packed), {min(rows(packed), columns(packed))}), "tau");
  return left ? reflect(packed, factors, x, transposes)
              : transposed(reflect(packed, factors, x, !transposes));
}

void add_orthogonal_factors(Table& table) {
  table.add("linalg_qr", "A, mode='reduced'", Keep, qr_in_mode);
  table.add("geqrf", "self", Keep, [](Matrices a) {
    const auto [packed, factors] = reflectors(a);
    return Values{packed, factors};
  });
  table.add("linalg_householder_product", "input, tau", Keep, householder_product);
  table.synonym("orgqr", "linalg_householder_product", "self, input2");
  table.add("ormqr", "self, input2, input3, left=True, transpose=False", Keep, multiply_by_q);
}

Values eigh(SquareMatrices a, const std::string& read, bool with_vectors) {
  const bool upper = read == "U" || read == "u";
  require(upper || read == "L" || read == "l", "UPLO must be L or U");
  const auto [values, vectors, info] = symmetric_eigen(upper ? transposed(a) : a, with_vectors);
  require_success(info, Failure::NoConvergence);
  return {values, with_vectors ? vectors : no_result(a)};
}

template <bool WithVectors>
Values eig(Context& context, SquareMatrices a) {
  const auto [values, vectors, info] = general_eigen(a, WithVectors);
  require_success(info, Failure::NoConvergence);
  const auto joined_parts = [&](ComplexParts x) {
    return make_complex(to(x.real, context.dtype), to(x.imaginary, context.dtype));
  };
  return WithVectors ? Values{joined_parts(values), joined_parts(vectors)}
                     : Values{joined_parts(values)};
}

// U, S and V^T.
Values svd_of(Matrices a, bool is_complete, bool with_vectors, const Argument& driver) {
  support(is_none(driver), "a driver for the SVD");
  if (!with_vectors) return {no_result(a), singular_values(a), no_result(a)};
  const Svd parts = svd(a, is_complete ? Basis::Complete : Basis::Reduced);
  require_success(parts.info, Failure::NoConvergence);
  return {parts.u, parts.values, transposed(parts.v)};
}

// U, S and V.
Values older_svd(Matrices a, bool is_reduced, bool with_vectors) {
  const Values parts = svd_of(a, !is_reduced, with_vectors, {});
  if (with_vectors) return {parts[0], parts[1], transposed(parts[2])};
  const auto zeros = [&](const Size& n) { return filled(a, joined(batch_of(a), {n, n}), 0); };
  return {zeros(rows(a)), parts[1], zeros(columns(a))};
}

Values polar_form(Matrices a) {
  require_sizes(a, is_at_most(columns(a), rows(a)),
                "the input must not have more columns than rows");
  const auto [u, info] = polar_factor(a);
  require_success(info, Failure::NoConvergence);
  const Value h = matmul(transposed(u), a);
  return {u, 0.5 * (h + transposed(h))};
}

void add_spectra(Table& table) {
  table.add("_linalg_eigh", "A, UPLO='L', compute_v=True", Keep, eigh);
  table.add("linalg_eigh", "self, UPLO='L'", Keep,
            [](SquareMatrices a, const std::string& read) { return eigh(a, read, true); });
  table.add("linalg_eigvalsh", "self, UPLO='L'", Keep,
            [](SquareMatrices a, const std::string& read) { return eigh(a, read, false)[0]; });
  table.add("linalg_eig", "self", Keep, eig<true>);
  table.add("linalg_eigvals _linalg_eigvals", "self", Keep, eig<false>);
  table.add("_linalg_svd", "A, full_matrices=False, compute_uv=True, driver=None", Keep, svd_of);
  table.add("linalg_svd", "A, full_matrices=True, driver=None", Keep,
            [](Matrices a, bool is_complete, const Argument& driver) {
              return svd_of(a, is_complete, true, driver);
            });
  table.add("linalg_svdvals", "A, driver=None", Keep,
            [](Matrices a, const Argument& driver) { return svd_of(a, false, false, driver)[1]; });
  table.add("svd", "self, some=True, compute_uv=True", Keep, older_svd);
  table.add("linalg_polar", "A", Keep, polar_form);
}

}  // namespace

void add_factorizations(Table& table) {
  add_triangular_factors(table);
  add_orthogonal_factors(table);
  add_spectra(table);
}

}  // namespace firesteel::aten
