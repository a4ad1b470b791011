// Where the elements of tensors lie.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "firesteel/tensor.h"

namespace firesteel::cpp {

// The addresses from a tensor's lowest element to the end of its highest.
struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool overlaps(const Extent& other) const { return begin < other.end && other.begin < end; }
};

// All of these take tensors that are in memory.

Extent extent_of(const Tensor& tensor);
std::vector<std::int64_t> strides_of(const Tensor& tensor);
// Whether they show the same elements in the same way.
bool is_same_view(const Tensor& a, const Tensor& b);
// `offset` counts elements from the first of `base`.
Tensor view_at(const Tensor& base, DType dtype, std::vector<std::int64_t> shape,
               std::span<const std::int64_t> strides, std::int64_t offset);
// A copy with the same strides.
Tensor snapshot(const Tensor& tensor);

// Such as "float32[2, 3]".
std::string describe(const Tensor& tensor);

}  // namespace firesteel::cpp
