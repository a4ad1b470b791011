// Floats in the lanes of a vector.
//
// This and head.h are compiled for several instruction sets. So all their functions depend on
// `Bytes`, and they include nothing that engines.h has not.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace firesteel::routines::attention {

// GCC drops the attribute from an alias that its own template uses.
template <int Bytes>
struct VectorTypes {
  using Floats [[gnu::vector_size(Bytes)]] = float;
  using Integers [[gnu::vector_size(Bytes)]] = std::int32_t;
  using Halves [[gnu::vector_size(Bytes / 2)]] = std::uint16_t;
};

template <int Bytes>
struct FloatLanes {
  using Floats = typename VectorTypes<Bytes>::Floats;
  using Integers = typename VectorTypes<Bytes>::Integers;
  using Halves = typename VectorTypes<Bytes>::Halves;
  static constexpr int kCount = Bytes / sizeof(float);
  using Order = std::make_integer_sequence<int, kCount>;

  // The exponents of float16 and float32 have biases that differ by 112, and fields 13 bits apart.
  static constexpr float kHalfBias = 0x1p112F;
  static constexpr int kHalfShift = 13;

  [[gnu::always_inline]] static Floats splat(float x) { return x - Floats{}; }
  [[gnu::always_inline]] static Floats max(Floats a, Floats b) { return a > b ? a : b; }
  [[gnu::always_inline]] static Floats min(Floats a, Floats b) { return a < b ? a : b; }

  template <int... I>
  [[gnu::always_inline]] static Integers count_up(std::integer_sequence<int, I...> /*all*/) {
    return Integers{I...};
  }

  [[gnu::always_inline]] static Floats load(const float* from) {
    Floats x;
    std::memcpy(&x, from, Bytes);
    return x;
  }
  [[gnu::always_inline]] static void store(float* to, Floats x) { std::memcpy(to, &x, Bytes); }

  // Of float16 numbers, which must be finite.
  [[gnu::always_inline]] static Floats load(const std::uint16_t* from) {
    Halves halves;
    std::memcpy(&halves, from, sizeof halves);
#ifdef FIRESTEEL_TARGET
    if constexpr (Bytes == 64)
      return _mm512_maskz_cvtph_ps(0xffff, reinterpret_cast<__m256i>(halves));
    if constexpr (Bytes == 32) return _mm256_cvtph_ps(reinterpret_cast<__m128i>(halves));
#endif
    const Integers bits = __builtin_convertvector(halves, Integers);
    return reinterpret_cast<Floats>(((bits & 0x8000) << 16) | ((bits & 0x7fff) << kHalfShift)) *
           kHalfBias;
  }
  // Rounds to float16, and to its largest number where that would overflow.
  [[gnu::always_inline]] static void store(std::uint16_t* to, Floats x) {
    const auto bits = reinterpret_cast<Integers>(x);
    const Floats size = min(reinterpret_cast<Floats>(bits & 0x7fffffff), splat(65504));
    const auto scaled = reinterpret_cast<Integers>(size * (1 / kHalfBias));
    const Integers rounded = (scaled + 0xfff + ((scaled >> kHalfShift) & 1)) >> kHalfShift;
    const Halves halves = __builtin_convertvector(rounded | ((bits >> 16) & 0x8000), Halves);
    std::memcpy(to, &halves, sizeof halves);
  }

  template <int Distance, int... I>
  [[gnu::always_inline]] static Floats swapped(Floats x, std::integer_sequence<int, I...> /*all*/) {
    return __builtin_shufflevector(x, x, (I ^ Distance)...);
  }
  // In every lane.
  template <int Distance = kCount / 2>
  [[gnu::always_inline]] static Floats largest(Floats x) {
    x = max(x, swapped<Distance>(x, Order()));
    if constexpr (Distance > 1) x = largest<Distance / 2>(x);
    return x;
  }
  template <int Distance = kCount / 2>
  [[gnu::always_inline]] static Floats total(Floats x) {
    x += swapped<Distance>(x, Order());
    if constexpr (Distance > 1) x = total<Distance / 2>(x);
    return x;
  }

  // For x <= 0, within 2e-7 of the result. It is 0 long before products with it could be subnormal.
  [[gnu::always_inline]] static Floats exp(Floats x) {
    constexpr float kRounder = 0x1.8p23F + 127;  // Leaves a biased exponent in the lowest bits.
    const Floats shifted = (x * 1.44269504F) + kRounder;
    const Floats whole = shifted - kRounder;
    const Floats rest = (x - (whole * 0.693359375F)) + (whole * 2.12194440e-4F);
    Floats series = (rest * (1.0F / 720)) + (1.0F / 120);
    series = (series * rest) + (1.0F / 24);
    series = (series * rest) + (1.0F / 6);
    series = (series * rest) + 0.5F;
    series = (series * rest) + 1;
    series = (series * rest) + 1;
    const auto power = reinterpret_cast<Floats>((reinterpret_cast<Integers>(shifted) & 0xff) << 23);
    return x < -60.0F ? Floats{} : series * power;
  }

  [[gnu::always_inline]] static Floats tanh(Floats x) {
    const Floats decay = exp(max(x, -x) * -2);
    const Floats size = (1 - decay) / (1 + decay);
    return x < 0.0F ? -size : size;
  }
};

}  // namespace firesteel::routines::attention
