// A contiguous value in the host's memory, as the reference evaluator takes and gives them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph/graph.h"

namespace firesteel {

// A concrete shape, or the index of one element.
using Integers = std::vector<std::int64_t>;

Integers evaluate(const Shape& shape, std::span<const std::int64_t> parameters);
std::int64_t element_count(const Integers& shape);

// Calls visit(index, position) for each index of `shape`, in row-major order.
template <typename Visit>
void for_each_index(const Integers& shape, Visit visit) {
  Integers index(shape.size(), 0);
  const std::int64_t count = element_count(shape);
  for (std::int64_t position = 0; position < count; ++position) {
    visit(static_cast<const Integers&>(index), position);
    for (std::size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) {
      index[axis] = 0;
    }
  }
}

struct Array {
  DType dtype = DType::Float32;
  Integers shape;
  Bytes bytes;  // Row-major.

  static Array zeros(DType dtype, Integers shape);
  // `numbers` are converted to the dtype, and must fill the shape.
  static Array of(DType dtype, Integers shape, const std::vector<Number>& numbers);

  std::int64_t count() const { return element_count(shape); }
  // The row-major position of `index`. Throws if it lies outside the shape.
  std::int64_t position_of(const Integers& index) const;

  Number get(std::int64_t position) const;
  std::vector<Number> numbers() const;
  // Converts `number` to the dtype.
  void set(std::int64_t position, Number number);
  // Copies the bits of an element of `source`, which must be as wide.
  void copy(std::int64_t position, const Array& source, std::int64_t source_position);

  bool operator==(const Array&) const = default;
};

}  // namespace firesteel
