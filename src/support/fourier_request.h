// What the graph and the routine of Fourier transforms agree on.
//
// A tensor is [outer, length, inner], and each of its signals runs along the middle axis. A complex
// one comes as two, its real and its imaginary part. Nothing is normalised.
#pragma once

#include <algorithm>
#include <cstdint>

namespace firesteel {

enum class Fourier : std::uint8_t {
  Forward,   // y[k] is the sum of x[j] exp(-2 pi i j k / n).
  Inverse,   // Likewise with +2 pi i.
  FromReal,  // Forward, of real numbers, and only as far as k = n / 2.
  ToReal,    // Inverse, of the spectrum of real numbers that begins so.
};

// The positions of the routine's arguments.
enum FourierArgument : std::uint8_t {
  FourierKind,
  FourierAxis,    // Only the gradient rule reads it.
  FourierIsLast,  // Whether `inner` is always 1.
  FourierIsDouble,
  FourierOuter,
  FourierLength,
  FourierInner,
};

// Up to this length, signals are transformed side by side in the lanes of vectors, and a task has
// kFourierGroup of them: neighbours in `inner`, or in `outer` if the axis is the last. Beyond it
// they would not stay in the cache, and a task has one.
inline constexpr std::int64_t kLongestInLanes = 2048;
inline constexpr std::int64_t kFourierGroup = 16;

// Factors beyond this are left to Bluestein's algorithm, as a stage takes time in step with its
// own.
inline constexpr std::int64_t kLargestRadix = 61;

inline constexpr std::int64_t kWidestVector = 64;  // In bytes.

// Scratch memory holds two arrays of complex vectors and then four planes of numbers. `working` is
// at least the length of the complex transform that does the work. These are for numbers and Sizes.
template <typename Integer>
Integer fourier_array_bytes(const Integer& working) {
  using std::min;
  // A long signal is a matrix, whose longer side is below sqrt(kLargestRadix * working).
  const Integer longest = (2 * kLongestInLanes) + (working / 256);
  return (min(working, longest) + 2) * 2 * kWidestVector;
}
// With a margin of two vectors at each end.
template <typename Integer>
Integer fourier_plane_bytes(const Integer& working, std::int64_t number_bytes) {
  return ((working * number_bytes / kWidestVector) + 5) * kWidestVector;
}

// Whether it has no prime factor beyond kLargestRadix.
constexpr bool is_smooth(std::int64_t length) {
  for (std::int64_t factor = 2; factor <= kLargestRadix; ++factor) {
    while (length >= factor && length % factor == 0) length /= factor;
  }
  return length <= 1;
}
// Bluestein's algorithm works with less than this many times the length.
inline constexpr std::int64_t kMostPadding = 3;

}  // namespace firesteel
