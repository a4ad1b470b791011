// The routines of passes/autodiff/recurrences.h. Tensors are rows of float64, each of which is a
// task. The one argument is the length of a row.
#include <algorithm>
#include <cmath>
#include <limits>

#include "routines/routine.h"

namespace firesteel::routines {
namespace {

std::int32_t running_log_sum(const RoutineCall& call) {
  const std::int64_t length = call.arguments[0];
  for (std::int64_t row = call.first_task; row < call.task_limit; ++row) {
    double total = -std::numeric_limits<double>::infinity();
    for (std::int64_t i = row * length; i < (row + 1) * length; ++i) {
      const double x = call.tensor<const double>(0)[i];
      const double gap = x == total ? 0 : std::abs(x - total);  // Also for two infinities.
      total = std::max(total, x) + std::log1p(std::exp(-gap));
      call.tensor<double>(1)[i] = total;
    }
  }
  return 0;
}

std::int32_t linear_recurrence(const RoutineCall& call) {
  const std::int64_t length = call.arguments[0];
  const auto* const factors = call.tensor<const double>(0);
  const auto* const terms = call.tensor<const double>(1);
  auto* const totals = call.tensor<double>(2);
  for (std::int64_t row = call.first_task; row < call.task_limit; ++row) {
    for (std::int64_t i = row * length; i < (row + 1) * length; ++i)
      totals[i] = i == row * length ? terms[i] : terms[i] + factors[i] * totals[i - 1];
  }
  return 0;
}

}  // namespace

FIRESTEEL_ROUTINE(running_log_sum, running_log_sum)
FIRESTEEL_ROUTINE(linear_recurrence, linear_recurrence)

}  // namespace firesteel::routines
