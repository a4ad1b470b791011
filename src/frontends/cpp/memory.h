// Where the elements of tensors lie.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "firesteel/tensor.h"
#include "runtime/executable/tensor_view.h"

namespace firesteel::cpp {

using runtime::Extent;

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
