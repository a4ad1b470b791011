// Every engine of the Fourier routine that this CPU can run, against the definition.
#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <numbers>
#include <random>

#include "routines/fourier/engines.h"

namespace firesteel::routines::fft {
namespace {

template <typename Real>
using Engine = void (*)(const Job<Real>&);

template <typename Real>
std::vector<Engine<Real>> engines() {
  std::vector<Engine<Real>> all = {run_baseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) all.push_back(run_avx2);
  if (__builtin_cpu_supports("avx512dq")) all.push_back(run_avx512);
#endif
  return all;
}

struct Case {
  Fourier kind;
  std::int64_t length;
  std::int64_t count;
  bool is_alone;
  bool is_last;

  std::int64_t size(Fourier halved) const { return kind == halved ? (length / 2) + 1 : length; }
  std::int64_t at(std::int64_t signal, std::int64_t j, std::int64_t size) const {
    return is_last ? (signal * size) + j : (j * count) + signal;
  }
};

// Without a margin, so that a sanitizer sees any access beyond them.
template <typename Real>
struct Planes {
  Planes(const Case& own, std::int64_t size)
      : real(own.count * size),
        imaginary(own.count * size),
        signals{real.data(), imaginary.data(), own.is_last ? size : 1,
                own.is_last ? 1 : own.count} {}

  std::vector<Real> real;
  std::vector<Real> imaginary;
  Signals<Real> signals;
};

template <typename Real>
std::complex<double> by_definition(const Case& own, const Planes<Real>& x, std::int64_t signal,
                                   std::int64_t k) {
  const std::int64_t n = own.length;
  const std::int64_t size = own.size(Fourier::ToReal);
  const bool to_real = own.kind == Fourier::ToReal;
  std::complex<double> total;
  for (std::int64_t j = 0; j < size; ++j) {
    const std::int64_t at = own.at(signal, j, size);
    const double angle =
        2 * std::numbers::pi * static_cast<double>(j * k % n) / static_cast<double>(n);
    total += std::complex<double>(x.real[at], own.kind == Fourier::FromReal ? 0 : x.imaginary[at]) *
             std::polar(to_real && j > 0 && 2 * j < n ? 2.0 : 1.0, to_real ? angle : -angle);
  }
  return to_real ? total.real() : total;
}

template <typename Real>
void check(const Case& own, double tolerance) {
  SCOPED_TRACE(testing::Message() << "kind " << static_cast<int>(own.kind) << ", length "
                                  << own.length << ", alone " << own.is_alone << ", last "
                                  << own.is_last);
  std::mt19937 random(own.length);
  std::uniform_real_distribution<Real> draw(-1, 1);
  Planes<Real> x(own, own.size(Fourier::ToReal));
  for (std::vector<Real>* part : {&x.real, &x.imaginary})
    std::ranges::generate(*part, [&] { return draw(random); });
  const Purpose purpose{own.length, own.kind != Fourier::Forward, own.is_alone};
  const auto plan = plan_for<Real>(purpose);
  ASSERT_LE(plan->working, own.length * (is_smooth(own.length) ? 1 : kMostPadding));
  const std::int64_t bytes = (2 * fourier_array_bytes(plan->working)) +
                             (4 * fourier_plane_bytes(plan->working, sizeof(Real)));
  const std::int64_t size = own.size(Fourier::FromReal);
  for (const Engine<Real> engine : engines<Real>()) {
    // All ones are a NaN, which would show if it were used.
    std::vector<std::byte> memory(bytes + kWidestVector, std::byte{0xff});
    const std::size_t skip = -reinterpret_cast<std::uintptr_t>(memory.data()) % kWidestVector;
    Planes<Real> y(own, size);
    engine({*plan, own.kind, purpose, own.count, x.signals, y.signals, memory.data() + skip});
    for (int sample = 0; sample < 8; ++sample) {
      const std::int64_t signal = sample == 0 ? own.count - 1 : random() % own.count;
      const std::int64_t k = sample < 2 ? sample * (size - 1) : random() % size;
      const std::complex<double> ours(y.real[own.at(signal, k, size)],
                                      y.imaginary[own.at(signal, k, size)]);
      ASSERT_LT(std::abs(ours - by_definition(own, x, signal, k)),
                tolerance * std::sqrt(own.length))
          << "signal " << signal << " at " << k;
    }
  }
}

void check_kinds(std::int64_t length, std::int64_t count, bool is_alone) {
  for (const Fourier kind : {Fourier::Forward, Fourier::FromReal, Fourier::ToReal}) {
    const bool is_last = (length / 2) % 2 == 0;
    check<float>({kind, length, count, is_alone, is_last}, 2e-6);
    check<double>({kind, length, count, is_alone, !is_last}, 2e-14);
  }
}

TEST(Fourier, TransformsSignalsSideBySide) {
  for (std::int64_t length = 1; length <= 40; ++length)
    check_kinds(length, 1 + (length % 19), false);
  for (const std::int64_t length : {61, 64, 67, 134, 400, 2039}) check_kinds(length, 16, false);
}

TEST(Fourier, TransformsOneSignalAsAMatrix) {
  for (const std::int64_t length : {1, 2, 59, 256, 257, 514, 1001, 2100, 4096})
    check_kinds(length, 2, true);
}

TEST(Fourier, KeepsOnlyRecentPlans) {
  const std::weak_ptr<const Plan<float>> first = plan_for<float>({100, false, false});
  EXPECT_EQ(plan_for<float>({100, false, false}), first.lock());
  for (std::int64_t length = 101; length < 200; ++length) plan_for<float>({length, false, false});
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace firesteel::routines::fft
