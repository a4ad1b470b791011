// The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x). Whichever may be
// small is computed directly.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "routines/routine.h"

namespace firesteel::routines {
namespace {

using std::numbers::pi;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// From here on, two terms of the expansion in 1 / a give twelve digits.
constexpr double kLargeShape = 1e4;
// Below that, the sums need about 8 sqrt(a) terms at worst.
constexpr int kMostTerms = 2000;

struct Tails {
  double lower;
  double upper;
};

// The logarithm of x^a / Gamma(a + 1).
double log_power(double a, double x) {
  int sign = 0;  // std::lgamma would write it to a global.
  const double log_factorial =
      a < 1e-5 ? a * (a * pi * pi / 12 - std::numbers::egamma) : lgamma_r(a + 1, &sign);
  return a * std::log(x) - log_factorial;
}

// From the integral of exp(-t) t^(a - 1), term by term. For small a and x.
Tails alternating_series(double a, double x) {
  double total = 0;
  double term = 1;
  for (int n = 1; std::abs(term) > kEpsilon * std::abs(total) && n < kMostTerms; ++n) {
    term *= -x / n;
    total += term / (a + n);
  }
  const double exponent = log_power(a, x);
  const double rest = std::exp(exponent) * a * total;
  return {std::exp(exponent) + rest, -std::expm1(exponent) - rest};
}

Tails rising_series(double a, double x) {
  double total = 1;
  double term = 1;
  for (int n = 1; term > kEpsilon * total && n < kMostTerms; ++n) {
    term *= x / (a + n);
    total += term;
  }
  const double lower = std::exp(log_power(a, x) - x) * total;
  return {lower, 1 - lower};
}

// Legendre's continued fraction, as the sum of the differences of its convergents.
Tails continued_fraction(double a, double x) {
  double ratio = 1 / (x + 1 - a);  // Of two successive denominators.
  double total = ratio;
  double term = ratio;
  for (int n = 1; std::abs(term) > kEpsilon * total && n < kMostTerms; ++n) {
    const double carried = n * (a - n) * ratio;
    ratio = 1 / (x + 1 - a + 2 * n + carried);
    term *= -carried * ratio;
    total += term;
  }
  const double upper = a * std::exp(log_power(a, x) - x) * total;
  return {1 - upper, upper};
}

// Temme's uniform expansion, in mu = x / a - 1 and eta^2 / 2 = mu - log(1 + mu). Near mu = 0 the
// closed forms cancel, and their Taylor series stand in.
Tails uniform_expansion(double a, double x) {
  const double mu = (x - a) / a;
  const bool is_near = std::abs(mu) < 0.01;
  double excess = mu - std::log1p(mu);
  if (is_near) {
    excess = 0;
    for (int k = 10; k >= 2; --k) excess = 1.0 / k - mu * excess;
    excess *= mu * mu;
  }
  const double eta = std::copysign(std::sqrt(2 * excess), mu);
  const double first =
      is_near ? -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta / 864)) : 1 / mu - 1 / eta;
  const double second = is_near ? -1.0 / 540 - eta / 288
                                : 1 / (eta * eta * eta) - (1.0 / 12 + (1 + 1 / mu) / mu) / mu;
  const double rest = std::exp(-a * excess) / std::sqrt(2 * pi * a) * (first + second / a);
  const double z = eta * std::sqrt(a / 2);
  return {0.5 * std::erfc(-z) - rest, 0.5 * std::erfc(z) + rest};
}

// The limits are tried in eager's order, which decides what a NaN beside one gives.
Tails tails(double a, double x) {
  if (a < 0 || x < 0) return {kNan, kNan};
  if (a == 0) return x > 0 ? Tails{1, 0} : Tails{kNan, kNan};
  if (x == 0) return {0, 1};
  if (std::isinf(a)) return std::isinf(x) ? Tails{kNan, kNan} : Tails{0, 1};
  if (std::isinf(x)) return {1, 0};
  if (std::isnan(a) || std::isnan(x)) return {kNan, kNan};
  if (a >= kLargeShape) return uniform_expansion(a, x);
  if (x >= a + 1) return continued_fraction(a, x);
  return a < 1 ? alternating_series(a, x) : rising_series(a, x);
}

// Operands: a and x in float64. Arguments: their number of elements, those of one task, and whether
// Q is wanted.
std::int32_t incomplete_gamma(const RoutineCall& call) {
  const std::int64_t end = std::min(call.task_limit * call.arguments[1], call.arguments[0]);
  for (std::int64_t i = call.first_task * call.arguments[1]; i < end; ++i) {
    const Tails both = tails(call.tensor<const double>(0)[i], call.tensor<const double>(1)[i]);
    call.tensor<double>(2)[i] = call.arguments[2] != 0 ? both.upper : both.lower;
  }
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(incomplete_gamma, incomplete_gamma)

}  // namespace firesteel::routines
