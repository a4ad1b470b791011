#include "ir/reference/array.h"

#include <cstring>
#include <utility>

#include "support/text.h"

namespace firesteel {

Integers evaluate(const Shape& shape, std::span<const std::int64_t> parameters) {
  Integers sizes;
  for (const Size& size : shape) sizes.push_back(evaluate(size, parameters));
  return sizes;
}

std::int64_t element_count(const Integers& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

Array Array::zeros(DType dtype, Integers shape) {
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::Invalid, "an array cannot have the size {}", size);
  }
  Bytes bytes(element_count(shape) * byte_size(dtype));
  return {dtype, std::move(shape), std::move(bytes)};
}

Array Array::of(DType dtype, Integers shape, const std::vector<Number>& numbers) {
  Array array = zeros(dtype, std::move(shape));
  if (array.count() != std::ssize(numbers)) {
    fail(ErrorKind::Invalid, "{} numbers do not fill {} elements", numbers.size(), array.count());
  }
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) array.set(i, numbers[i]);
  return array;
}

std::int64_t Array::position_of(const Integers& index) const {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) {
      fail(ErrorKind::Index, "index {} is out of bounds for dimension {} with size {}", index[axis],
           axis, shape[axis]);
    }
    position = (position * shape[axis]) + index[axis];
  }
  return position;
}

Number Array::get(std::int64_t position) const {
  return load_number(&bytes[position * byte_size(dtype)], dtype);
}

std::vector<Number> Array::numbers() const {
  std::vector<Number> all(count());
  for (std::int64_t i = 0; i < std::ssize(all); ++i) all[i] = get(i);
  return all;
}

void Array::set(std::int64_t position, Number number) {
  store_number(&bytes[position * byte_size(dtype)], dtype, number);
}

void Array::copy(std::int64_t position, const Array& source, std::int64_t source_position) {
  const int width = byte_size(dtype);
  std::memcpy(&bytes[position * width], &source.bytes[source_position * width], width);
}

}  // namespace firesteel
