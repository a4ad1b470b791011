// A caller's tensor as an executable sees it, whichever library it belongs to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "runtime/tensor/indirect.h"

namespace firesteel::runtime {

// Valid while the tensor lives and keeps its shape.
struct TensorView {
  std::byte* data;  // The first element.
  DType dtype;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;  // None for row-major order.
};

// The tensor must be in memory.
inline TensorView view_of(const Tensor& tensor) {
  using tensor_api::Access;
  const auto [data, strides] = Access::memory(tensor);
  return {static_cast<std::byte*>(data), tensor.dtype(), Access::shape(tensor), strides};
}

// The addresses from a tensor's lowest element to the end of its highest. Both are 0 if it has
// none.
struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool overlaps(const Extent& other) const { return begin < other.end && other.begin < end; }
};

Extent extent_of(const TensorView& view);
// For a tensor of any dtype.
Extent extent_of(const void* data, int element_bytes, std::span<const std::int64_t> shape,
                 std::span<const std::int64_t> strides);

struct Use {
  Extent extent;
  bool is_written;
};

// Kernels take what they write to be nothing else that they read or write. These are the positions
// that break this, in pairs: one that is written, and one that overlaps it.
std::vector<std::pair<int, int>> find_overlaps(std::span<const Use> uses);

}  // namespace firesteel::runtime
