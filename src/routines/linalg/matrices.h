// What the routines of linear algebra share. ir/graph/linalg.h says what each computes.
//
// All work on float64 matrices in column-major order, so Eigen, which is slow to compile, is
// instantiated for one type alone. For the same reason the heavy steps are functions here.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <limits>

#include "routines/routine.h"

namespace firesteel::routines::linalg {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using MatrixView = Eigen::Ref<Matrix>;
using ConstMatrixView = Eigen::Ref<const Matrix>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// One member of the batch: its part of each of the call's tensors.
struct Member {
  const RoutineCall& call;
  Index index;

  Index argument(int position) const { return call.arguments[position]; }
  Eigen::Map<Matrix> matrix(int tensor, Index rows, Index columns) const {
    return {call.tensor<double>(tensor) + index * rows * columns, rows, columns};
  }
  Eigen::Map<Vector> vector(int tensor, Index size) const {
    return {call.tensor<double>(tensor) + index * size, size};
  }
  double& number(int tensor) const { return call.tensor<double>(tensor)[index]; }
  std::int32_t* integers(int tensor, Index count) const {
    return call.tensor<std::int32_t>(tensor) + index * count;
  }
  void set_integer(int tensor, Index value) const {
    *integers(tensor, 1) = static_cast<std::int32_t>(value);
  }
};

template <void (*Compute)(const Member&)>
std::int32_t for_each_member(const RoutineCall& call) {
  for (Index index = call.first_task; index < call.task_limit; ++index) Compute({call, index});
  return 0;
}

Matrix multiply(const ConstMatrixView& a, const ConstMatrixView& b);
// Divides by the power of two that brings the largest magnitude near 1, and gives that power. Sums
// of squares then neither overflow nor vanish.
double remove_scale(MatrixView a);

// LAPACK's geqrf: leaves R and below it the reflectors, and gives their factors.
Vector factor_qr(MatrixView a);
// target = Q target, for such reflectors.
void apply_reflectors(const ConstMatrixView& reflectors, const Vector& factors, MatrixView target);

}  // namespace firesteel::routines::linalg
