// Singular values and vectors: Golub and Kahan's iteration, made of Eigen's reflections and
// rotations. Of Eigen's own classes, JacobiSVD is too slow for large matrices, and BDCSVD in 3.4.0
// gives wrong factors for some that have repeated singular values.
#include <Eigen/Householder>
#include <Eigen/Jacobi>
#include <algorithm>
#include <cmath>
#include <utility>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
// Beside a largest element near 1, this is zero whatever its neighbours are.
constexpr double kNegligible = kEpsilon * kEpsilon;
// A value takes about two.
constexpr Index kMostSweepsForAValue = 60;

// Takes (f, g) to (length, 0).
struct Rotation {
  Rotation(double f, double g) {
    Eigen::JacobiRotation<double> givens;
    givens.makeGivens(f, g, &length);
    cosine = givens.c();
    sine = -givens.s();
  }
  void turn(Matrix& vectors, Index first, Index second) const {
    if (vectors.size() > 0)
      vectors.applyOnTheRight(first, second, Eigen::JacobiRotation<double>(cosine, -sine));
  }

  double cosine;
  double sine;
  double length = 0;
};

// left * B * right^T, where B has `d` on its diagonal and `e` above. The vectors may be empty.
struct Bidiagonal {
  Vector d;
  Vector e;
  Matrix left;
  Matrix right;

  // These work on the rows from `low` to `high`, between which no `e` is zero.

  // One step of QR with Wilkinson's shift, as a bulge that is chased down the diagonal.
  void sweep(Index low, Index high) {
    const double half_gap =
        ((d(high - 1) + d(high)) * (d(high - 1) - d(high)) + e(high - 1) * e(high - 1)) / 2;
    const double link = d(high) * e(high - 1);
    double f = (d(low) + d(high)) * (d(low) - d(high)) +
               link * link / (half_gap + std::copysign(std::hypot(half_gap, link), half_gap));
    double bulge = d(low) * e(low);
    for (Index k = low; k < high; ++k) {
      const Rotation columns(f, bulge);
      columns.turn(right, k, k + 1);
      if (k > low) e(k - 1) = columns.length;
      const double above = columns.cosine * e(k) - columns.sine * d(k);
      const double next = columns.cosine * d(k + 1);
      const Rotation rows(columns.cosine * d(k) + columns.sine * e(k), columns.sine * d(k + 1));
      rows.turn(left, k, k + 1);
      d(k) = rows.length;
      d(k + 1) = rows.cosine * next - rows.sine * above;
      f = e(k) = rows.cosine * above + rows.sine * next;
      if (k + 1 == high) break;
      bulge = rows.sine * e(k + 1);
      e(k + 1) *= rows.cosine;
    }
  }

  // Empties a row whose `d` is zero.
  void clear_row(Index row, Index high) {
    double stray = std::exchange(e(row), 0);
    for (Index k = row + 1; k <= high; ++k) {
      const Rotation rows(d(k), stray);
      rows.turn(left, k, row);
      d(k) = rows.length;
      stray = -rows.sine * e(k);
      e(k) *= rows.cosine;
    }
  }

  // Likewise the last column.
  void clear_column(Index low, Index high) {
    double stray = std::exchange(e(high - 1), 0);
    for (Index k = high - 1; k >= low; --k) {
      const Rotation columns(d(k), stray);
      columns.turn(right, k, high);
      d(k) = columns.length;
      if (k == low) break;
      stray = -columns.sine * e(k - 1);
      e(k - 1) *= columns.cosine;
    }
  }

  // Sets `x` to zero if it is lost beside its neighbours.
  static bool vanishes(double& x, double before, double after) {
    if (std::abs(x) <= kNegligible + kEpsilon * (std::abs(before) + std::abs(after))) x = 0;
    return x == 0;
  }

  bool diagonalize() {
    Index steps_left = kMostSweepsForAValue * d.size();
    for (Index high = d.size() - 1; high > 0;) {
      Index low = high;
      while (low > 0 && !vanishes(e(low - 1), d(low - 1), d(low))) --low;
      if (low == high) {
        --high;
        continue;
      }
      if (--steps_left < 0) return false;
      Index zero = high;
      while (zero >= low && !vanishes(d(zero), zero > low ? e(zero - 1) : 0, e(zero))) --zero;
      if (zero < low) {
        sweep(low, high);
      } else if (zero < high) {
        clear_row(zero, high);
      } else {
        clear_column(low, high);
      }
    }
    return true;
  }

  // Makes the diagonal positive and descending.
  void sort() {
    const bool has_vectors = left.size() > 0;
    for (Index i = 0; i < d.size(); ++i) {
      Index largest = 0;
      d.tail(d.size() - i).cwiseAbs().maxCoeff(&largest);
      std::swap(d(i), d(i + largest));
      if (has_vectors) {
        left.col(i).swap(left.col(i + largest));
        right.col(i).swap(right.col(i + largest));
        if (d(i) < 0) right.col(i) *= -1;
      }
      d(i) = std::abs(d(i));
    }
  }
};

// `a` is square.
Bidiagonal bidiagonalize(Matrix a, bool with_vectors) {
  const Index n = a.rows();
  Bidiagonal result{Vector(n), Vector::Zero(n), {}, {}};
  Matrix row_reflectors = Matrix::Zero(n - 1, n - 1);
  Vector column_factors(n);
  Vector row_factors(n - 1);
  Vector workspace(n);
  for (Index k = 0; k < n; ++k) {
    const Index rest = n - k - 1;
    a.col(k).tail(rest + 1).makeHouseholderInPlace(column_factors(k), result.d(k));
    if (rest == 0) break;
    a.bottomRightCorner(rest + 1, rest)
        .applyHouseholderOnTheLeft(a.col(k).tail(rest), column_factors(k), workspace.data());
    auto row = row_reflectors.col(k).tail(rest);
    row = a.row(k).tail(rest).transpose();
    row.makeHouseholderInPlace(row_factors(k), result.e(k));
    a.bottomRightCorner(rest, rest)
        .applyHouseholderOnTheRight(row_reflectors.col(k).tail(rest - 1), row_factors(k),
                                    workspace.data());
  }
  if (!with_vectors) return result;
  result.left = result.right = Matrix::Identity(n, n);
  apply_reflectors(a, column_factors, result.left);
  apply_reflectors(row_reflectors, row_factors, result.right.bottomRightCorner(n - 1, n - 1));
  return result;
}

// a = u * diag(values) * v^T
struct Singular {
  Matrix u;
  Vector values;
  Matrix v;
  bool has_failed = false;
};

// `u` and `v` get the columns that are asked for: none, one for each value, or all.
Singular decompose(Matrix a, Index u_columns, Index v_columns) {
  const Index m = a.rows();
  const Index n = a.cols();
  if (m < n) {
    Singular result = decompose(a.transpose(), v_columns, u_columns);
    result.u.swap(result.v);
    return result;
  }
  Singular result{Matrix::Identity(m, u_columns), Vector(n), Matrix(n, v_columns)};
  if (n == 0) return result;
  if (!a.allFinite()) {
    for (Matrix* vectors : {&result.u, &result.v}) vectors->fill(kNan);
    result.values.fill(kNan);
    result.has_failed = a.hasNaN();
    return result;
  }
  const double scale = remove_scale(a);
  const Vector factors = m > n ? factor_qr(a) : Vector();
  Matrix square = a.topRows(n);
  if (m > n) square.triangularView<Eigen::StrictlyLower>().setZero();
  Bidiagonal form = bidiagonalize(std::move(square), u_columns > 0);
  result.has_failed = !form.diagonalize();
  form.sort();
  result.values = form.d * scale;
  if (u_columns == 0) return result;
  result.u.topLeftCorner(n, n) = form.left;
  apply_reflectors(a, factors, result.u);
  result.v = std::move(form.right);
  return result;
}

void svd(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  const Singular parts = decompose(member.matrix(0, m, n), member.argument(2), member.argument(3));
  member.matrix(1, m, parts.u.cols()) = parts.u;
  member.vector(2, parts.values.size()) = parts.values;
  member.matrix(3, n, parts.v.cols()) = parts.v;
  member.set_integer(4, parts.has_failed ? 1 : 0);
}

void pseudo_inverse(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  const Index k = std::min(m, n);
  Matrix a = member.matrix(0, m, n);
  if (member.argument(2) != 0 && m == n)
    a.triangularView<Eigen::StrictlyUpper>() = member.matrix(0, n, n).transpose();
  Singular parts = decompose(std::move(a), k, k);
  Index rank = 0;
  for (Index i = 0; i < k; ++i) {
    const double bound = std::max(member.number(1), member.number(2) * parts.values(0));
    const bool is_kept = parts.values(i) > bound;
    parts.v.col(i) *= is_kept ? 1 / parts.values(i) : 0;
    rank += is_kept ? 1 : 0;
  }
  member.matrix(3, n, m) = multiply(parts.v, Matrix(parts.u.transpose()));
  member.vector(4, k) = parts.values;
  member.set_integer(5, rank);
  member.set_integer(6, parts.has_failed ? 1 : 0);
}

void polar_factor(const Member& member) {
  const Index m = member.argument(0);
  const Index n = member.argument(1);
  const Singular parts = decompose(member.matrix(0, m, n), std::min(m, n), std::min(m, n));
  member.matrix(1, m, n) = multiply(parts.u, Matrix(parts.v.transpose()));
  member.set_integer(2, parts.has_failed ? 1 : 0);
}

}  // namespace

FIRESTEEL_ROUTINE(svd, for_each_member<svd>)
FIRESTEEL_ROUTINE(pseudo_inverse, for_each_member<pseudo_inverse>)
FIRESTEEL_ROUTINE(polar_factor, for_each_member<polar_factor>)

}  // namespace firesteel::routines::linalg
