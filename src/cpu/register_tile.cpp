#include "cpu/register_tile.h"

#include <algorithm>

namespace firesteel::cpu {
namespace {

// Each row may need an address of its own, and there are only so many integer registers.
constexpr int kMostRows = 8;

}  // namespace

int product_lanes(DType dtype, const Target& target) {
  return std::min(target.lanes(dtype), target.lanes(DType::Float32));
}

TileShape choose_tile(const Size& columns, DType dtype, const Target& target) {
  const int lanes = product_lanes(dtype, target);
  const bool roomy = target.vector_registers >= 32;
  int vectors = roomy ? 4 : 2;
  if (columns.is_constant()) {
    const std::int64_t needed = std::max<std::int64_t>(ceil_divide(columns, lanes).constant(), 1);
    const auto padded = [&](int count) { return (needed + count - 1) / count * count; };
    // Another width must save more padding than its poorer balance of loads and sums costs.
    for (const int other : {3, 2}) {
      if (padded(other) * 21 < padded(vectors) * 20) vectors = other;
    }
    if (needed == 1) vectors = 1;
  }
  // Beside the sums and the right operand's row: one broadcast, and a product if there is no FMA.
  const int spare = target.vector_registers - vectors - (target.has_fma ? 1 : 2);
  return {std::min(spare / vectors, kMostRows), vectors, lanes};
}

RegisterTile::RegisterTile(code::Builder& builder, DType dtype, TileShape shape) : shape_(shape) {
  const code::Register zero = builder.constant({dtype, shape.lanes}, std::int64_t{0});
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums_.emplace_back(zero);
}

void RegisterTile::accumulate(const Source& left, const Source& right) const {
  std::vector<code::Register> vectors(shape_.vectors);
  for (int i = 0; i < shape_.vectors; ++i) vectors[i] = right(i);
  auto sum = sums_.begin();
  for (int row = 0; row < shape_.rows; ++row) {
    const code::Register factor = left(row);
    for (const code::Register vector : vectors) {
      sum->set(multiply_add(factor, vector, sum->get()));
      ++sum;
    }
  }
}

void RegisterTile::spill(code::Register address,
                         const std::function<code::Register(int, int)>& earlier) const {
  auto sum = sums_.begin();
  for (int row = 0; row < shape_.rows; ++row) {
    for (int column = 0; column < shape_.width(); column += shape_.lanes, ++sum) {
      store(offset(address, (row * shape_.width()) + column),
            earlier ? sum->get() + earlier(row, column) : sum->get());
    }
  }
}

}  // namespace firesteel::cpu
