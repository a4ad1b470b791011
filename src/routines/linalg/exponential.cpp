// exp(A) = exp(A / 2^s)^(2^s), where a Taylor polynomial will do for the small argument.
#include <algorithm>
#include <array>
#include <cmath>

#include "routines/linalg/matrices.h"

namespace firesteel::routines::linalg {
namespace {

// With a norm below 1, the first term that is left out is below 1 / 20!, or 4e-19.
constexpr int kGroups = 5;
constexpr int kTermsInAGroup = 4;

// Horner's rule in the fourth power, over groups of lower ones, takes seven products.
Matrix taylor_polynomial(const Matrix& a) {
  std::array<Matrix, kTermsInAGroup + 1> powers = {Matrix::Identity(a.rows(), a.cols()), a};
  for (int i = 2; i <= kTermsInAGroup; ++i) powers[i] = multiply(powers[i - 1], a);
  std::array<double, std::size_t{kGroups} * kTermsInAGroup> coefficients = {1};
  for (int i = 1; i < std::ssize(coefficients); ++i) coefficients[i] = coefficients[i - 1] / i;
  Matrix total = Matrix::Zero(a.rows(), a.cols());
  for (int group = kGroups - 1; group >= 0; --group) {
    for (int i = kTermsInAGroup - 1; i >= 0; --i)
      total += coefficients[group * kTermsInAGroup + i] * powers[i];
    if (group > 0) total = multiply(total, powers.back());
  }
  return total;
}

void exponential(const Member& member) {
  const Index n = member.argument(0);
  const auto a = member.matrix(0, n, n);
  auto result = member.matrix(1, n, n);
  if (n == 1) result(0, 0) = std::exp(a(0, 0));
  if (n <= 1) return;
  double norm = 0;
  for (Index j = 0; j < n; ++j) norm = std::max(norm, a.col(j).cwiseAbs().sum());
  if (!std::isfinite(norm) || a.hasNaN()) return result.fill(kNan);
  const int squarings = norm < 1 ? 0 : std::ilogb(norm) + 1;
  Matrix power = taylor_polynomial(a * std::ldexp(1.0, -squarings));
  for (int i = 0; i < squarings; ++i) power = multiply(power, power);
  result = power;
}

}  // namespace

FIRESTEEL_ROUTINE(matrix_exponential, for_each_member<exponential>)

}  // namespace firesteel::routines::linalg
