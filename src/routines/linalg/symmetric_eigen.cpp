// Eigenvalues and eigenvectors of symmetric matrices.
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

struct Spectrum {
  Vector values;
  Matrix vectors;
  bool has_failed = false;
};

Spectrum find_spectrum(const ConstMatrixView& lower, bool with_vectors) {
  const Index n = lower.rows();
  Spectrum result{Vector::Constant(n, kNan), Matrix::Constant(n, with_vectors ? n : 0, kNan)};
  Matrix a = lower.triangularView<Eigen::Lower>();
  if (n == 0 || !a.allFinite()) {
    // LAPACK has a formula up to two rows, which cannot fail.
    result.has_failed = n > 2 && a.hasNaN();
    return result;
  }
  const double scale = remove_scale(a);
  // In two steps, as the solver would otherwise instantiate products of reflectors of its own.
  const Eigen::Tridiagonalization<Matrix> form(a);
  Eigen::SelfAdjointEigenSolver<Matrix> solver;
  solver.computeFromTridiagonal(form.diagonal(), form.subDiagonal(),
                                with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  result.has_failed = solver.info() != Eigen::Success;
  result.values = solver.eigenvalues() * scale;
  if (!with_vectors) return result;
  result.vectors = solver.eigenvectors();
  apply_reflectors(form.packedMatrix().bottomRows(n - 1), form.householderCoefficients(),
                   result.vectors.bottomRows(n - 1));
  return result;
}

void symmetric_eigen(const Member& member) {
  const Index n = member.argument(0);
  const Spectrum spectrum = find_spectrum(member.matrix(0, n, n), member.argument(1) > 0);
  member.vector(1, n) = spectrum.values;
  member.matrix(2, n, spectrum.vectors.cols()) = spectrum.vectors;
  member.set_integer(3, spectrum.has_failed ? 1 : 0);
}

void square_root(const Member& member) {
  const Index n = member.argument(0);
  Spectrum spectrum = find_spectrum(member.matrix(0, n, n), true);
  // Half of the root on each side makes the result symmetric.
  for (Index i = 0; i < n; ++i)
    spectrum.vectors.col(i) *= std::sqrt(std::sqrt(std::max(spectrum.values(i), 0.0)));
  member.matrix(1, n, n) = multiply(spectrum.vectors, Matrix(spectrum.vectors.transpose()));
  member.set_integer(2, spectrum.has_failed ? 1 : 0);
}

}  // namespace

FIRESTEEL_ROUTINE(symmetric_eigen, for_each_member<symmetric_eigen>)
FIRESTEEL_ROUTINE(matrix_square_root, for_each_member<square_root>)

}  // namespace firesteel::routines::linalg
