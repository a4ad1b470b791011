#include "ir/graph/packed_products.h"

#include <utility>

namespace firesteel {

std::string_view name_of(Packing packing) {
  static constexpr std::array kNames = {
      "", "pairs", "unsigned_quads", "signed_quads", "unsigned_blocks", "signed_blocks"};
  return kNames[static_cast<std::size_t>(packing)];
}

Value packed_product(Node product, Value left, Value right, Packing packing) {
  set_format(product.attributes, {packing});
  return add_node(*left.graph, product.primitive, std::array{left, right},
                  {dtype_of_sums(packing), product.type.shape}, std::move(product.attributes));
}

std::array<int, 2> summed_axes(const Node& product) {
  if (product.primitive == Primitive::Convolution) return {1, 1};
  return {product.type.rank() - 1, product.type.rank() - 2};
}

Value pack_words(Value numbers, int axis, int count) {
  const int bits = 32 / count;
  const Size length = ceil_divide(numbers.size(axis), count);
  Shape after(numbers.rank());
  after[axis] = length * count - numbers.size(axis);
  const Value padded = pad(numbers, Shape(numbers.rank()), after, std::int64_t{0});
  const auto part = [&](int i) { return narrow(padded, axis, length * i, length); };
  Value words = part(count - 1) << (bits * (count - 1));
  for (int i = 0; i < count - 1; ++i) words = words | ((part(i) & ((1 << bits) - 1)) << (bits * i));
  return words;
}

}  // namespace firesteel
