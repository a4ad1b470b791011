// L D L^T of a symmetric matrix with Bunch and Kaufman's pivots, packed as LAPACK's sytrf does.
// Eigen's LDLT has no blocks of two in D, and so takes no indefinite matrix.
//
// Pivots count from 1. A block of two has the same negative one twice, for its second row.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

// (1 + sqrt(17)) / 8 bounds the growth of the elements best.
constexpr double kDominance = 0.6403882032022076;

struct Pivot {
  Index row;
  Index size;
};

Pivot choose_pivot(const MatrixView& a, Index k) {
  const Index n = a.rows();
  if (k + 1 == n) return {k, 1};
  Index row = 0;
  const double largest = a.col(k).tail(n - k - 1).cwiseAbs().maxCoeff(&row);
  row += k + 1;
  const double own = std::abs(a(k, k));
  if (!(own < kDominance * largest)) return {k, 1};
  double largest_in_row = 0;
  for (Index i = k; i < n; ++i) {
    if (i != row)
      largest_in_row = std::max(largest_in_row, std::abs(a(std::max(i, row), std::min(i, row))));
  }
  if (own >= kDominance * largest * (largest / largest_in_row)) return {k, 1};
  return {row, std::abs(a(row, row)) >= kDominance * largest_in_row ? 1 : 2};
}

// Swaps two rows and their columns in the lower triangle from `first` on. `upper` is the lesser.
void swap_symmetrically(MatrixView a, Index first, Index upper, Index lower) {
  std::swap(a(upper, upper), a(lower, lower));
  for (Index i = first; i < upper; ++i) std::swap(a(upper, i), a(lower, i));
  for (Index i = upper + 1; i < lower; ++i) std::swap(a(i, upper), a(lower, i));
  for (Index i = lower + 1; i < a.rows(); ++i) std::swap(a(i, upper), a(i, lower));
}

// D^-1 (x, y) for the block of two at `k`, whose largest element lies off the diagonal.
std::pair<double, double> divide_by_block(const MatrixView& a, Index k, double x, double y) {
  const double link = a(k + 1, k);
  const double first = a(k, k) / link;
  const double second = a(k + 1, k + 1) / link;
  const double divisor = (first * second - 1) * link;
  return {(second * x - y) / divisor, (first * y - x) / divisor};
}

void eliminate(MatrixView a, Index k, Index size) {
  for (Index j = k + size; j < a.rows(); ++j) {
    const Index count = a.rows() - j;
    const auto [first, second] =
        size == 1 ? std::pair(a(j, k) / a(k, k), 0.0) : divide_by_block(a, k, a(j, k), a(j, k + 1));
    a.col(j).tail(count) -= first * a.col(k).tail(count);
    a(j, k) = first;
    if (size == 1) continue;
    a.col(j).tail(count) -= second * a.col(k + 1).tail(count);
    a(j, k + 1) = second;
  }
}

void ldl(const Member& member) {
  const Index n = member.argument(0);
  MatrixView a = member.matrix(1, n, n);
  a = member.matrix(0, n, n).triangularView<Eigen::Lower>();
  std::int32_t* const pivots = member.integers(2, n);
  Index info = 0;
  for (Index k = 0; k < n;) {
    const auto [row, size] = choose_pivot(a, k);
    swap_symmetrically(a, k, k + size - 1, row);
    if (size == 2 || std::abs(a(k, k)) > 0) {
      eliminate(a, k, size);
    } else if (info == 0) {
      info = k + 1;
    }
    std::fill_n(pivots + k, size, static_cast<std::int32_t>(size == 1 ? row + 1 : -row - 1));
    k += size;
  }
  member.set_integer(3, info);
}

bool are_valid(const std::int32_t* pivots, Index n) {
  for (Index k = 0; k < n; ++k) {
    if (pivots[k] == 0 || std::abs(Index{pivots[k]}) > n) return false;
    if (pivots[k] > 0) continue;
    if (k + 1 == n || pivots[k + 1] != pivots[k]) return false;
    ++k;
  }
  return true;
}

void solve_column(const MatrixView& a, const std::int32_t* pivots, Eigen::Ref<Vector> x) {
  const Index n = a.rows();
  for (Index k = 0; k < n;) {
    const Index end = k + (pivots[k] > 0 ? 1 : 2);
    std::swap(x(end - 1), x(std::abs(pivots[k]) - 1));
    for (Index i = k; i < end; ++i) x.tail(n - end) -= x(i) * a.col(i).tail(n - end);
    if (pivots[k] > 0) {
      x(k) /= a(k, k);
    } else {
      std::tie(x(k), x(k + 1)) = divide_by_block(a, k, x(k), x(k + 1));
    }
    k = end;
  }
  for (Index end = n; end > 0;) {
    const Index k = end - (pivots[end - 1] > 0 ? 1 : 2);
    for (Index i = k; i < end; ++i) x(i) -= a.col(i).tail(n - end).dot(x.tail(n - end));
    std::swap(x(end - 1), x(std::abs(pivots[k]) - 1));
    end = k;
  }
}

void ldl_solve(const Member& member) {
  const Index n = member.argument(0);
  const Index k = member.argument(1);
  const std::int32_t* const pivots = member.integers(1, n);
  MatrixView x = member.matrix(3, n, k) = member.matrix(2, n, k);
  const bool is_valid = are_valid(pivots, n);
  member.set_integer(4, is_valid ? 0 : 1);
  for (Index j = 0; is_valid && n > 0 && j < k; ++j)
    solve_column(member.matrix(0, n, n), pivots, x.col(j));
}

}  // namespace

FIRESTEEL_ROUTINE(ldl, for_each_member<ldl>)
FIRESTEEL_ROUTINE(ldl_solve, for_each_member<ldl_solve>)

}  // namespace firesteel::routines::linalg
