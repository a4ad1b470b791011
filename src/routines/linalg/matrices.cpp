#include "routines/linalg/matrices.h"

#include <algorithm>
#include <cmath>

namespace firesteel::routines::linalg {

Matrix multiply(const ConstMatrixView& a, const ConstMatrixView& b) { return a * b; }

double remove_scale(MatrixView a) {
  const double largest = a.size() == 0 ? 0 : a.cwiseAbs().maxCoeff();
  if (largest == 0 || !std::isfinite(largest)) return 1;
  const double scale =
      std::max(std::ldexp(1.0, std::ilogb(largest)), std::numeric_limits<double>::min());
  a *= 1 / scale;
  return scale;
}

}  // namespace firesteel::routines::linalg
