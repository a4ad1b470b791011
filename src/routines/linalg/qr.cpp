// Householder's QR, whose signs in Eigen are LAPACK's.
#include <Eigen/QR>
#include <algorithm>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {

// The reflectors do not depend on the scale of a column.
Vector factor_qr(MatrixView a) {
  if (a.size() == 0) return {};
  Vector scales(a.cols());
  for (Index j = 0; j < a.cols(); ++j) scales(j) = remove_scale(a.middleCols(j, 1));
  Vector factors = Eigen::HouseholderQR<MatrixView>(a).hCoeffs();
  for (Index j = 0; j < a.cols(); ++j) a.col(j).head(std::min(j + 1, a.rows())) *= scales(j);
  return factors;
}

void apply_reflectors(const ConstMatrixView& reflectors, const Vector& factors, MatrixView target) {
  if (factors.size() == 0 || target.size() == 0) return;
  Eigen::householderSequence(reflectors, factors).applyThisOnTheLeft(target);
}

namespace {

void qr(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  MatrixView packed = member.matrix(1, m, n) = member.matrix(0, m, n);
  const Vector factors = factor_qr(packed);
  member.vector(2, factors.size()) = factors;
  MatrixView q = member.matrix(3, m, member.argument(2));
  if (q.size() > 0) apply_reflectors(packed, factors, q.setIdentity());
}

}  // namespace

FIRESTEEL_ROUTINE(qr, for_each_member<qr>)
FIRESTEEL_ROUTINE(reflectors, for_each_member<qr>)

}  // namespace firesteel::routines::linalg
