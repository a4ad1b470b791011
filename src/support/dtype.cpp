#include "support/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>

namespace firesteel {
namespace {

struct DTypeFacts {
  std::string_view name;
  int bytes;
};

constexpr std::array<DTypeFacts, 12> kFacts = {{{"bool", 1},
                                                {"uint8", 1},
                                                {"int8", 1},
                                                {"int16", 2},
                                                {"int32", 4},
                                                {"int64", 8},
                                                {"float16", 2},
                                                {"bfloat16", 2},
                                                {"float32", 4},
                                                {"float64", 8},
                                                {"complex64", 8},
                                                {"complex128", 16}}};

std::uint32_t drop_low_bits(std::uint32_t bits, int count) {
  const std::uint32_t odd = (bits >> count) & 1U;
  return (bits + (1U << (count - 1)) - 1U + odd) >> count;
}

}  // namespace

std::string_view name_of(DType dtype) { return kFacts[static_cast<std::size_t>(dtype)].name; }

int byte_size(DType dtype) { return kFacts[static_cast<std::size_t>(dtype)].bytes; }

std::uint16_t narrow_to_half(float value, DType half) {
  if (half == DType::BFloat16) {
    return std::isnan(value) ? 0x7fc0 : drop_low_bits(std::bit_cast<std::uint32_t>(value), 16);
  }
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7e00U;
  if (magnitude >= 65520.0F) return sign | 0x7c00U;
  if (magnitude < 0x1p-14F) {
    return sign | static_cast<std::uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  }
  return sign | drop_low_bits(std::bit_cast<std::uint32_t>(magnitude) - (112U << 23), 13);
}

float widen_from_half(std::uint16_t bits, DType half) {
  if (half == DType::BFloat16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = 0;
  if (exponent == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  } else if (exponent == 0) {
    magnitude = std::ldexp(static_cast<float>(fraction), -24);
  } else {
    magnitude = std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace firesteel
