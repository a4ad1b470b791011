// The transforms, compiled once for each width of vectors. Only fourier.cpp chooses among them.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "routines/fourier/plan.h"

namespace firesteel::routines::fft {

// Element j of signal i is at i * gap + j * step. One of the two is 1.
template <typename Real>
struct Signals {
  Real* real;
  Real* imaginary;  // Null for real signals.
  std::int64_t gap;
  std::int64_t step;
};

// Only forward: exchanging the real and imaginary parts, before and after, gives the inverse.
template <typename Real>
struct Job {
  const Plan<Real>& plan;
  Fourier kind;
  Purpose purpose;
  std::int64_t count;
  Signals<Real> from;
  Signals<Real> to;
  std::byte* scratch;
};

void run_baseline(const Job<float>& job);
void run_baseline(const Job<double>& job);
#ifdef __x86_64__
void run_avx2(const Job<float>& job);
void run_avx2(const Job<double>& job);
void run_avx512(const Job<float>& job);
void run_avx512(const Job<double>& job);
#endif

// With the widest that this CPU has.
void run(const Job<float>& job);
void run(const Job<double>& job);

}  // namespace firesteel::routines::fft
