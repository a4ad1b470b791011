#include "ir/graph/product_format.h"

#include "ir/graph/packed_products.h"

namespace firesteel {

std::string to_string(const ProductFormat& format) {
  const auto& [packing, wants_quantization] = format;
  return std::string(name_of(packing)) + (wants_quantization ? "wants_quantization" : "");
}

}  // namespace firesteel
