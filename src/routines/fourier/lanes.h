// Complex numbers in the lanes of vectors, and the transform of a smooth length in each lane.
//
// This and transforms.h are compiled for several instruction sets. So all their functions depend on
// `Bytes`, and they include nothing that engines.h has not.
#pragma once

#include "routines/fourier/engines.h"

#define FIRESTEEL_INLINE [[gnu::always_inline]] inline

namespace firesteel::routines::fft {

// GCC drops the attribute from an alias that its own template uses.
template <typename Real, int Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes)]] = Real;
};

template <typename Real, int Bytes>
struct Lanes {
  using Vector = typename VectorOf<Real, Bytes>::Type;
  static constexpr int kCount = Bytes / sizeof(Real);
  using Order = std::make_integer_sequence<int, kCount>;

  // The array of these is also read as one of twice as many vectors.
  struct Complex {
    Vector real;
    Vector imaginary;

    FIRESTEEL_INLINE Complex operator+(const Complex& z) const {
      return {real + z.real, imaginary + z.imaginary};
    }
    FIRESTEEL_INLINE Complex operator-(const Complex& z) const {
      return {real - z.real, imaginary - z.imaginary};
    }
    FIRESTEEL_INLINE Complex operator*(Real x) const { return {real * x, imaginary * x}; }
    // By x + i y, which are numbers or vectors.
    template <typename Factor>
    FIRESTEEL_INLINE Complex times(const Factor& x, const Factor& y) const {
      return {(real * x) - (imaginary * y), (real * y) + (imaginary * x)};
    }
    FIRESTEEL_INLINE Complex over_i() const { return {imaginary, -real}; }
    FIRESTEEL_INLINE Complex conjugated() const { return {real, -imaginary}; }
    FIRESTEEL_INLINE Complex exchanged() const { return {imaginary, real}; }
  };

  FIRESTEEL_INLINE static Complex zero() { return {Vector{}, Vector{}}; }

  FIRESTEEL_INLINE static Vector load(const Real* from) {
    Vector vector;
    __builtin_memcpy(&vector, from, Bytes);
    return vector;
  }
  FIRESTEEL_INLINE static void store(Real* to, const Vector& vector) {
    __builtin_memcpy(to, &vector, Bytes);
  }

  template <int... I>
  FIRESTEEL_INLINE static Vector reversed(const Vector& x,
                                          std::integer_sequence<int, I...> /*all*/) {
    return __builtin_shufflevector(x, x, (kCount - 1 - I)...);
  }
  // One half of a[0], b[0], a[1], b[1], ...
  template <int Half, int... I>
  FIRESTEEL_INLINE static Vector zipped(const Vector& a, const Vector& b,
                                        std::integer_sequence<int, I...> /*all*/) {
    return __builtin_shufflevector(a, b, ((Half * kCount / 2) + (I / 2) + (I % 2 * kCount))...);
  }
  // Every second element of `a` and `b`.
  template <int First, int... I>
  FIRESTEEL_INLINE static Vector unzipped(const Vector& a, const Vector& b,
                                          std::integer_sequence<int, I...> /*all*/) {
    return __builtin_shufflevector(a, b, (First + (2 * I))...);
  }

  FIRESTEEL_INLINE static void transpose(Vector (&rows)[kCount]) {
#pragma GCC unroll 16
    for (int done = 1; done < kCount; done *= 2) {
      Vector next[kCount];
#pragma GCC unroll 16
      for (int i = 0; i < kCount / 2; ++i) {
        next[2 * i] = zipped<0>(rows[i], rows[i + (kCount / 2)], Order{});
        next[(2 * i) + 1] = zipped<1>(rows[i], rows[i + (kCount / 2)], Order{});
      }
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) rows[i] = next[i];
    }
  }

  // `count` signals of `length` numbers in memory, as in Signals.
  struct Block {
    std::int64_t gap;
    std::int64_t step;
    std::int64_t count;
    std::int64_t length;
  };

  // Element j of each signal goes to to[j * spacing].
  static void gather(const Real* from, Block block, Vector* to, std::int64_t spacing) {
    const auto [gap, step, count, length] = block;
    if (gap == 1 && count == kCount) {
      for (std::int64_t j = 0; j < length; ++j) to[j * spacing] = load(from + (j * step));
    } else if (step == 1 && length >= kCount) {
      for (std::int64_t next = 0; next < length; next += kCount) {
        const std::int64_t j = std::min(next, length - kCount);
        Vector rows[kCount];
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) rows[i] = load(from + (i < count ? i * gap : 0) + j);
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) to[(j + i) * spacing] = rows[i];
      }
    } else {
      for (std::int64_t j = 0; j < length; ++j) to[j * spacing] = Vector{};
      for (std::int64_t i = 0; i < count; ++i) {
        Real* const lane = reinterpret_cast<Real*>(to) + i;
        for (std::int64_t j = 0; j < length; ++j)
          lane[j * spacing * kCount] = from[(i * gap) + (j * step)];
      }
    }
  }

  static void scatter(const Vector* from, std::int64_t spacing, Real* to, Block block) {
    const auto [gap, step, count, length] = block;
    if (gap == 1 && count == kCount) {
      for (std::int64_t j = 0; j < length; ++j) store(to + (j * step), from[j * spacing]);
    } else if (step == 1 && length >= kCount) {
      for (std::int64_t next = 0; next < length; next += kCount) {
        const std::int64_t j = std::min(next, length - kCount);
        Vector rows[kCount];
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) rows[i] = from[(j + i) * spacing];
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) {
          if (i < count) store(to + (i * gap) + j, rows[i]);
        }
      }
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        const Real* const lane = reinterpret_cast<const Real*>(from) + i;
        for (std::int64_t j = 0; j < length; ++j)
          to[(i * gap) + (j * step)] = lane[j * spacing * kCount];
      }
    }
  }

  FIRESTEEL_INLINE static void four_points(Complex& a, Complex& b, Complex& c, Complex& d) {
    const Complex even_sum = a + c;
    const Complex even_gap = a - c;
    const Complex odd_sum = b + d;
    const Complex odd_gap = (b - d).over_i();
    a = even_sum + odd_sum;
    b = even_gap + odd_gap;
    c = even_sum - odd_sum;
    d = even_gap - odd_gap;
  }

  FIRESTEEL_INLINE static void eight_points(Complex* x) {
    constexpr auto kRootOfHalf = static_cast<Real>(0.70710678118654752440);
    four_points(x[0], x[2], x[4], x[6]);
    four_points(x[1], x[3], x[5], x[7]);
    const Complex even[4] = {x[0], x[2], x[4], x[6]};
    const Complex odd[4] = {x[1], (x[3] + x[3].over_i()) * kRootOfHalf, x[5].over_i(),
                            (x[7].over_i() - x[7]) * kRootOfHalf};
#pragma GCC unroll 16
    for (int k = 0; k < 4; ++k) {
      x[k] = even[k] + odd[k];
      x[k + 4] = even[k] - odd[k];
    }
  }

  // Elements j and radix - j share their cosines and sines, and so do the results.
  template <int Most>
  FIRESTEEL_INLINE static void odd_points(Complex* x, int radix, const Real* roots) {
    Complex sums[Most / 2];
    Complex gaps[Most / 2];
    const Complex first = x[0];
#pragma GCC unroll 3
    for (int j = 1; j <= radix / 2; ++j) {
      sums[j - 1] = x[j] + x[radix - j];
      gaps[j - 1] = x[j] - x[radix - j];
      x[0] = x[0] + sums[j - 1];
    }
#pragma GCC unroll 3
    for (int k = 1; k <= radix / 2; ++k) {
      Complex even = first;
      Complex odd = zero();
      int turn = 0;
#pragma GCC unroll 3
      for (int j = 0; j < radix / 2; ++j) {
        turn += turn + k < radix ? k : k - radix;
        const Real cosine = roots[2 * turn];
        const Real sine = roots[(2 * turn) + 1];
        even = {even.real + (sums[j].real * cosine), even.imaginary + (sums[j].imaginary * cosine)};
        odd = {odd.real + (gaps[j].real * sine), odd.imaginary + (gaps[j].imaginary * sine)};
      }
      x[k] = even - odd.over_i();
      x[radix - k] = even + odd.over_i();
    }
  }

  // `span` is the product of the radices before. Radix 0 stands for any odd one.
  template <int Radix>
  static void pass(const Stage<Real>& stage, std::int64_t span, const Complex* from, Complex* to) {
    constexpr int kMost = Radix == 0 ? kLargestRadix : Radix;
    const int radix = Radix == 0 ? static_cast<int>(stage.radix) : Radix;
    const std::int64_t count = stage.count;
    const Real* const roots = stage.factors.data();
    for (std::int64_t p = 0; p < count; ++p) {
      const Real* const twiddles = roots + (2 * (radix - 1) * (p + 1));
      for (std::int64_t q = 0; q < span; ++q) {
        Complex x[kMost];
#pragma GCC unroll 8
        for (int j = 0; j < radix; ++j) x[j] = from[q + (span * (p + (j * count)))];
        if constexpr (Radix == 2) {
          const Complex total = x[0] + x[1];
          x[1] = x[0] - x[1];
          x[0] = total;
        } else if constexpr (Radix == 4) {
          four_points(x[0], x[1], x[2], x[3]);
        } else if constexpr (Radix == 8) {
          eight_points(x);
        } else {
          odd_points<kMost>(x, radix, roots);
        }
        if (p > 0) {
#pragma GCC unroll 8
          for (int j = 1; j < radix; ++j) x[j] = x[j].times(twiddles[2 * j], twiddles[(2 * j) + 1]);
        }
#pragma GCC unroll 8
        for (int j = 0; j < radix; ++j) to[q + (span * ((radix * p) + j))] = x[j];
      }
    }
  }

  // The result is in `data`, which may have changed places with `spare`.
  static void transform(const Stages<Real>& stages, Complex*& data, Complex*& spare) {
    std::int64_t span = 1;
    for (const Stage<Real>& stage : stages) {
      switch (stage.radix) {
        case 2: pass<2>(stage, span, data, spare); break;
        case 3: pass<3>(stage, span, data, spare); break;
        case 4: pass<4>(stage, span, data, spare); break;
        case 5: pass<5>(stage, span, data, spare); break;
        case 8: pass<8>(stage, span, data, spare); break;
        default: pass<0>(stage, span, data, spare);
      }
      std::swap(data, spare);
      span *= stage.radix;
    }
  }
};

}  // namespace firesteel::routines::fft
