// Arithmetic on doubles that are held as the bits of int64s, which is how sizes compute with
// floats. The compiler and the runtime must agree on every bit.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

namespace firesteel {

enum class RealStep : std::uint8_t { FromInteger, Add, Multiply, Divide, Root, Floor, Ceil };

// Floor and Ceil give integers, and nothing if the number is too large or NaN.
inline std::optional<std::int64_t> take_real_step(RealStep step, std::int64_t left,
                                                  std::int64_t right) {
  const auto a = std::bit_cast<double>(left);
  const auto b = std::bit_cast<double>(right);
  switch (step) {
    case RealStep::FromInteger: return std::bit_cast<std::int64_t>(static_cast<double>(left));
    case RealStep::Add: return std::bit_cast<std::int64_t>(a + b);
    case RealStep::Multiply: return std::bit_cast<std::int64_t>(a * b);
    case RealStep::Divide: return std::bit_cast<std::int64_t>(a / b);
    case RealStep::Root: return std::bit_cast<std::int64_t>(std::sqrt(a));
    default:
      if (!(std::abs(a) < 0x1p62)) return std::nullopt;
      return static_cast<std::int64_t>(step == RealStep::Floor ? std::floor(a) : std::ceil(a));
  }
}

// The step of a kind of atom or formula, whose enumerators from ToReal on follow those above.
template <typename Kind>
constexpr RealStep real_step_of(Kind kind) {
  static_assert(static_cast<int>(Kind::RealCeil) - static_cast<int>(Kind::ToReal) ==
                static_cast<int>(RealStep::Ceil));
  return static_cast<RealStep>(static_cast<int>(kind) - static_cast<int>(Kind::ToReal));
}

}  // namespace firesteel
