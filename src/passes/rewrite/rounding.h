// How far the user lets float32 products be rounded.
#pragma once

#include <cstdint>

namespace firesteel {

// Each allows what those before it do.
enum class Rounding : std::uint8_t {
  Exact,
  MatricesInThreeTerms,  // torch.set_float32_matmul_precision("high")
  Matrices,              // "medium": to bfloat16
  All,                   // precision="bfloat16": convolutions and attention too
};

}  // namespace firesteel
