// Running results along the last axis of float64 values, which no combiner of a scan gives.
#pragma once

#include "ir/graph/ops.h"

namespace firesteel::autodiff {

// y[i] = log(exp(x[0]) + ... + exp(x[i]))
Value running_log_sum(Value x);

}  // namespace firesteel::autodiff
