// What the readers and writers of tensors share.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "firesteel/tensor.h"
#include "support/dtype.h"

namespace firesteel::io {

constexpr std::size_t kMostAxes = 32;
// Far beyond any machine's memory, and so low that sums of such sizes do not overflow.
constexpr std::int64_t kMostTensorBytes = std::int64_t{1} << 46;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Throws for a negative size and for a shape past the limits above.
std::int64_t checked_byte_count(DType dtype, std::span<const std::int64_t> shape);

inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.byte_count())};
}

Tensor copy_of(const Tensor& tensor);

// The elements at `data` as a Tensor: a view that keeps `owner` if they are contiguous and aligned,
// else a copy. `strides` count elements; none stand for row-major order.
Tensor contiguous(const void* data, DType dtype, std::span<const std::int64_t> shape,
                  std::span<const std::int64_t> strides, std::shared_ptr<const void> owner);

}  // namespace firesteel::io
