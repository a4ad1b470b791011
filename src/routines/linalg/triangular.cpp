// Cholesky and LU, and what is solved with triangular factors.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <vector>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

// Below this, Eigen would not work in blocks either.
constexpr Index kSmallestBlocked = 32;
// Up to this, preparing Eigen's blocks takes longer than solving.
constexpr Index kLargestPlain = 6;

template <int Triangle>
void substitute(const ConstMatrixView& a, MatrixView b) {
  const Index n = a.rows();
  if (b.size() == 0) return;
  if (n > kLargestPlain) return a.triangularView<Triangle>().solveInPlace(b);
  const auto place = [&](Index step) { return Triangle == Eigen::Upper ? n - 1 - step : step; };
  for (Index step = 0; step < n; ++step) {
    const Index row = place(step);
    for (Index column = 0; column < b.cols(); ++column) {
      double rest = b(row, column);
      for (Index i = 0; i < step; ++i) rest -= a(row, place(i)) * b(place(i), column);
      b(row, column) = Triangle == Eigen::UnitLower ? rest : rest / a(row, row);
    }
  }
}

// Gives the order of the first leading minor that is not positive, or 0.
Index cholesky_by_columns(MatrixView a) {
  for (Index j = 0; j < a.cols(); ++j) {
    a(j, j) -= a.row(j).head(j).squaredNorm();
    if (!(a(j, j) > 0)) return j + 1;
    a(j, j) = std::sqrt(a(j, j));
    const Index below = a.rows() - j - 1;
    for (Index k = 0; k < j; ++k) a.col(j).tail(below) -= a(j, k) * a.col(k).tail(below);
    a.col(j).tail(below) /= a(j, j);
  }
  return 0;
}

// Eigen says neither where it has failed, nor that it has met a NaN.
bool cholesky_by_blocks(MatrixView a) {
  return Eigen::LLT<MatrixView>(a).info() == Eigen::Success && !a.diagonal().hasNaN();
}

void cholesky(const Member& member) {
  const Index n = member.argument(0);
  MatrixView factor = member.matrix(1, n, n);
  const auto with_input = [&] {
    factor = member.matrix(0, n, n).triangularView<Eigen::Lower>();
    return factor;
  };
  const bool is_done = n >= kSmallestBlocked && cholesky_by_blocks(with_input());
  member.set_integer(2, is_done ? 0 : cholesky_by_columns(with_input()));
}

// Pivots count from 1. One that is out of range is passed over.
void apply_pivots(MatrixView b, const std::int32_t* pivots, Index count, bool backwards) {
  for (Index column = 0; count > 0 && column < b.cols(); ++column) {
    for (Index step = 0; step < count; ++step) {
      const Index row = backwards ? count - 1 - step : step;
      const Index other = Index{pivots[row]} - 1;
      if (other >= 0 && other < b.rows()) std::swap(b(row, column), b(other, column));
    }
  }
}

// LAPACK's getrf. Gives the position, from 1, of the first pivot that is zero, or 0.
Index factor_lu(MatrixView a, std::int32_t* pivots) {
  const Index count = std::min(a.rows(), a.cols());
  if (count == 0) return 0;
  std::vector<Index> swaps(count);
  Index swap_count = 0;
  // PartialPivLU, which this serves, takes only square matrices and keeps the swaps to itself.
  const Index first_zero =
      Eigen::internal::partial_lu_impl<double, Eigen::ColMajor, Index>::blocked_lu(
          a.rows(), count, a.data(), a.outerStride(), swaps.data(), swap_count);
  for (Index i = 0; i < count; ++i) pivots[i] = static_cast<std::int32_t>(swaps[i] + 1);
  if (a.cols() > count) {
    apply_pivots(a.rightCols(a.cols() - count), pivots, count, false);
    substitute<Eigen::UnitLower>(a.leftCols(count), a.rightCols(a.cols() - count));
  }
  return first_zero + 1;
}

void lu(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  MatrixView factors = member.matrix(1, m, n) = member.matrix(0, m, n);
  member.set_integer(3, factor_lu(factors, member.integers(2, std::min(m, n))));
}

void swap_rows(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  const Index count = member.argument(2);
  MatrixView result = member.matrix(2, m, n) = member.matrix(0, m, n);
  apply_pivots(result, member.integers(1, count), std::min(count, m), member.argument(3) != 0);
}

void solve(const Member& member) {
  const Index n = member.argument(0);
  const Index k = member.argument(1);
  MatrixView x = member.matrix(2, n, k) = member.matrix(1, n, k);
  MatrixView factors = member.matrix(3, n, n) = member.matrix(0, n, n);
  std::int32_t* const pivots = member.integers(4, n);
  member.set_integer(5, factor_lu(factors, pivots));
  apply_pivots(x, pivots, n, false);
  substitute<Eigen::UnitLower>(factors, x);
  substitute<Eigen::Upper>(factors, x);
}

void determinant(const Member& member) {
  const Index n = member.argument(0);
  MatrixView factors = member.matrix(4, n, n) = member.matrix(0, n, n);
  std::int32_t* const pivots = member.integers(5, n);
  factor_lu(factors, pivots);
  double product = 1;
  double sign = 1;
  double logarithm = 0;
  for (Index i = 0; i < n; ++i) {
    const double term = pivots[i] == i + 1 ? factors(i, i) : -factors(i, i);
    product *= term;
    sign *= term > 0 ? 1 : term < 0 ? -1 : 0;
    logarithm += std::log(std::abs(term));
  }
  member.number(1) = product;
  member.number(2) = sign;
  member.number(3) = logarithm;
}

// A task is a panel of the columns of one right side.
std::int32_t solve_triangular(const RoutineCall& call) {
  const Index n = call.arguments[0];
  const Index k = call.arguments[1];
  const Index width = call.arguments[3];
  const Index panels = (k + width - 1) / width;
  for (Index task = call.first_task; task < call.task_limit; ++task) {
    const Member member{call, task / panels};
    const Index first = task % panels * width;
    const Index count = std::min(width, k - first);
    MatrixView x = member.matrix(2, n, k).middleCols(first, count);
    x = member.matrix(1, n, k).middleCols(first, count);
    if (call.arguments[2] != 0) {
      substitute<Eigen::Upper>(member.matrix(0, n, n), x);
    } else {
      substitute<Eigen::Lower>(member.matrix(0, n, n), x);
    }
  }
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(cholesky, for_each_member<cholesky>)
FIRESTEEL_ROUTINE(lu, for_each_member<lu>)
FIRESTEEL_ROUTINE(swap_rows, for_each_member<swap_rows>)
FIRESTEEL_ROUTINE(solve, for_each_member<solve>)
FIRESTEEL_ROUTINE(determinant, for_each_member<determinant>)
FIRESTEEL_ROUTINE(solve_triangular, solve_triangular)

}  // namespace firesteel::routines::linalg
