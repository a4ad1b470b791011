// The numbers that a matmul or a convolution multiplies, where its operands' dtypes do not say.
#pragma once

#include <cstdint>
#include <string>

namespace firesteel {

// How the int32 operands of a product hold narrower numbers. See ir/graph/packed_products.h.
enum class Packing : std::uint8_t {
  None,
  Pairs,
  UnsignedQuads,
  SignedQuads,
  UnsignedBlocks,
  SignedBlocks,
};

struct ProductFormat {
  Packing packing = Packing::None;
  bool wants_quantization = false;  // Still in floats, until the target is known.

  bool operator==(const ProductFormat&) const = default;
};

// Tells any two formats apart. Empty for the default one.
std::string to_string(const ProductFormat& format);

}  // namespace firesteel
