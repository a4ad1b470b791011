#include "ir/graph/product_format.h"

#include "support/text.h"

namespace firesteel {

std::string to_string(const ProductFormat& format) {
  const auto& [group, left_zero, right_zero, has_nibbles, instruction, dot_length, wanted_bits,
               is_paired] = format;
  if (is_paired) return "paired";
  if (!format.is_narrow()) return wanted_bits > 0 ? text("wanted_bits={}", wanted_bits) : "";
  return text("{}({})", instruction, dot_length) +
         (group > 0 ? text(",group={},zeros={}:{}", group, left_zero, right_zero) : "") +
         (has_nibbles ? ",nibbles" : "");
}

}  // namespace firesteel
