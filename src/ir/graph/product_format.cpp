#include "ir/graph/product_format.h"

#include "support/text.h"

namespace firesteel {

std::string to_string(const ProductFormat& format) {
  const auto& [group, left_zero, instruction, dot_length, wants_quantization] = format;
  if (!format.is_narrow()) return wants_quantization ? "wants_quantization" : "";
  return text("{}({})", instruction, dot_length) +
         (group > 0 ? text(",group={},left_zero={}", group, left_zero) : "");
}

}  // namespace firesteel
