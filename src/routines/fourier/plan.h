// All that a Fourier transform of one length computes beforehand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/fourier_request.h"

namespace firesteel::routines::fft {

// One pass of Stockham's algorithm.
template <typename Real>
struct Stage {
  std::int64_t radix;
  std::int64_t count;  // How many butterflies with twiddles of their own.
  // Pairs: the radix's roots of unity, and then radix - 1 twiddles for each butterfly.
  std::vector<Real> factors;
};

template <typename Real>
using Stages = std::vector<Stage<Real>>;

// Complex numbers, with room to read a whole vector from any of them.
template <typename Real>
struct Table {
  std::vector<Real> real;
  std::vector<Real> imaginary;
};

// What tells plans apart.
struct Purpose {
  std::int64_t length;
  bool is_real;
  bool is_alone;  // One signal fills the lanes, as a matrix. Else each lane has a signal.

  bool operator==(const Purpose&) const = default;
};

template <typename Real>
struct Plan {
  // A real signal of even length is taken as a complex one of half that, and then untangled.
  std::int64_t points;
  Table<Real> untangling;  // exp(-2 pi i k / length). Empty for other signals.

  // Bluestein's algorithm turns other lengths into a convolution of a smooth one.
  std::int64_t working;
  Table<Real> chirp;   // exp(-pi i k^2 / points). Empty if `points` is smooth itself.
  Table<Real> filter;  // The spectrum of its conjugate, over `working`.

  // The matrix is transformed down its columns, turned, transposed and transformed likewise again.
  // With a signal in each lane there is one column.
  std::int64_t rows;
  std::int64_t columns;
  Stages<Real> first;
  Stages<Real> second;
  // For each kFourierGroup columns and each row, their real parts and then the imaginary ones.
  std::vector<Real> turns;
};

// Recent plans are kept, up to a limit, for all threads. Real is float or double.
template <typename Real>
std::shared_ptr<const Plan<Real>> plan_for(const Purpose& purpose);

}  // namespace firesteel::routines::fft
