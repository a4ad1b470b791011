// Short vectors that every CPU has. Routines are built for no particular one, and without the
// compiler's own vectoriser.
#pragma once

#include <cstdint>
#include <cstring>

namespace firesteel::routines {

template <typename Real>
struct Lanes {
  using Vector [[gnu::vector_size(16)]] = Real;
  static constexpr std::int64_t kCount = sizeof(Vector) / sizeof(Real);

  static Vector load(const Real* source) {
    Vector lanes;
    std::memcpy(&lanes, source, sizeof(lanes));
    return lanes;
  }
  static void store(Real* target, Vector lanes) { std::memcpy(target, &lanes, sizeof(lanes)); }
  static Vector repeat(Real number) { return number - Vector{}; }
};

}  // namespace firesteel::routines
