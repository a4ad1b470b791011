// Builds discrete Fourier transforms, which are routines.
#pragma once

#include "ir/graph/ops.h"
#include "support/fourier_request.h"

namespace firesteel {

inline constexpr const char* kFourierRoutine = "fourier";

// `length` is that of the signal, and at least 1. Along `axis`, the spectrum of a real signal has
// length / 2 + 1 elements. ToReal ignores the imaginary parts that symmetry requires to be 0.
Value fourier(Value x, int axis, Fourier kind, const Size& length);

}  // namespace firesteel
