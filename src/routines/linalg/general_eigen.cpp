// Eigenvalues and eigenvectors of any real matrix.
#include <Eigen/Eigenvalues>
#include <cmath>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

// Balancing only helps accuracy, so it may stop early. It usually takes a few rounds.
constexpr int kMostBalancingRounds = 50;

// a = D^-1 a D, with powers of two that give each row about the norm of its column. Gives D.
Vector balance(Matrix& a) {
  Vector scales = Vector::Ones(a.rows());
  bool has_changed = true;
  for (int round = 0; has_changed && round < kMostBalancingRounds; ++round) {
    has_changed = false;
    for (Index i = 0; i < a.rows(); ++i) {
      const double ratio = a.row(i).norm() / a.col(i).norm();
      if (!std::isnormal(ratio) || std::abs(std::log2(ratio)) < 2) continue;
      const double scale = std::exp2(std::trunc(std::log2(ratio) / 2));
      a.col(i) *= scale;
      a.row(i) /= scale;
      scales(i) *= scale;
      has_changed = true;
    }
  }
  return scales;
}

// As LAPACK does: to length 1, with the largest component real.
void normalize_pair(MatrixView parts) {
  remove_scale(parts);
  Index largest = 0;
  const Vector squares = parts.col(0).cwiseAbs2() + parts.col(1).cwiseAbs2();
  const double divisor = std::sqrt(squares.maxCoeff(&largest) * squares.sum());
  const double cosine = parts(largest, 0) / divisor;
  const double sine = parts(largest, 1) / divisor;
  const Vector real = cosine * parts.col(0) + sine * parts.col(1);
  parts.col(1) = cosine * parts.col(1) - sine * parts.col(0);
  parts.col(0) = real;
  parts(largest, 1) = 0;
}

void general_eigen(const Member& member) {
  const Index n = member.argument(0);
  const Index columns = member.argument(1);
  MatrixView real = member.matrix(3, n, columns).setZero();
  MatrixView imaginary = member.matrix(4, n, columns).setZero();
  member.vector(1, n).fill(kNan);
  member.vector(2, n).fill(kNan);
  Matrix a = member.matrix(0, n, n);
  member.set_integer(5, n == 0 ? 0 : 1);
  if (n == 0 || !a.allFinite()) return;

  const double scale = remove_scale(a);
  const Vector row_scales = balance(a);
  const Eigen::EigenSolver<Matrix> solver(a, columns > 0);
  if (solver.info() != Eigen::Success) return;
  member.set_integer(5, 0);
  member.vector(1, n) = solver.eigenvalues().real() * scale;
  member.vector(2, n) = solver.eigenvalues().imag() * scale;
  if (columns == 0) return;

  // Of two conjugate vectors, these hold the real and then the imaginary part of the first.
  real = row_scales.asDiagonal() * solver.pseudoEigenvectors();
  for (Index j = 0; j < n; ++j) {
    if (solver.eigenvalues()(j).imag() == 0 || j + 1 == n) {
      remove_scale(real.middleCols(j, 1));
      real.col(j).normalize();
      continue;
    }
    normalize_pair(real.middleCols(j, 2));
    imaginary.col(j) = real.col(j + 1);
    imaginary.col(j + 1) -= real.col(j + 1);
    real.col(j + 1) = real.col(j);
    ++j;
  }
}

}  // namespace

FIRESTEEL_ROUTINE(general_eigen, for_each_member<general_eigen>)

}  // namespace firesteel::routines::linalg
