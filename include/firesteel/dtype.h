#pragma once

#include <cstdint>

namespace firesteel {

// The numbers are part of the interface of built libraries.
enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,  // Two float32, the real part first.
  Complex128,
};

}  // namespace firesteel
