#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "firesteel/dtype.h"
#include "firesteel/export.h"

namespace firesteel {

// Contiguous elements in row-major order. Copies of a Tensor share them.
class FIRESTEEL_EXPORT Tensor {
 public:
  // A float32 tensor of shape [0].
  Tensor() = default;
  // New memory, uninitialised.
  static Tensor empty(DType dtype, std::vector<std::int64_t> shape);
  // The caller's memory, which must be aligned for the dtype. `owner` is kept until the last copy
  // of the tensor goes; without one, the memory must outlive them all.
  static Tensor view(void* data, DType dtype, std::vector<std::int64_t> shape,
                     std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t element_count() const;
  std::int64_t byte_count() const;

  void* data() const { return data_; }
  // Throws unless `Element` is the C++ type of the dtype.
  template <typename Element>
  Element* data() const {
    require_dtype(dtype_of(static_cast<Element*>(nullptr)));
    return static_cast<Element*>(data_);
  }

 private:
  static DType dtype_of(const bool*) { return DType::Bool; }
  static DType dtype_of(const std::uint8_t*) { return DType::UInt8; }
  static DType dtype_of(const std::int8_t*) { return DType::Int8; }
  static DType dtype_of(const std::int16_t*) { return DType::Int16; }
  static DType dtype_of(const std::int32_t*) { return DType::Int32; }
  static DType dtype_of(const std::int64_t*) { return DType::Int64; }
  static DType dtype_of(const float*) { return DType::Float32; }
  static DType dtype_of(const double*) { return DType::Float64; }
  void require_dtype(DType dtype) const;

  DType dtype_ = DType::Float32;
  std::vector<std::int64_t> shape_ = {0};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace firesteel
