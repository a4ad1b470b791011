// Element types, and the conversions of the two that C++ lacks.
#pragma once

#include <cstdint>
#include <string_view>

#include "firesteel/dtype.h"  // IWYU pragma: export

namespace firesteel {

// PyTorch's spelling, such as "float32".
std::string_view name_of(DType dtype);
int byte_size(DType dtype);

constexpr bool is_complex(DType dtype) { return dtype >= DType::Complex64; }
constexpr bool is_float(DType dtype) { return dtype >= DType::Float16 && !is_complex(dtype); }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && dtype < DType::Float16; }
constexpr bool is_unsigned(DType dtype) { return dtype <= DType::UInt8; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

// 16-bit floats are only stored; their arithmetic is done in float32.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

// The dtype of a complex number's parts. Any other dtype is its own.
constexpr DType part_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
// The narrowest complex dtype that holds this one.
constexpr DType complex_type(DType dtype) {
  return part_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

// `half` is Float16 or BFloat16. Narrowing rounds to nearest, ties to even.
std::uint16_t narrow_to_half(float value, DType half);
float widen_from_half(std::uint16_t bits, DType half);

}  // namespace firesteel
