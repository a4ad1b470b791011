// Tensors to and from other libraries, without a copy. Only this header needs DLPack's (Debian's
// libdlpack-dev), and firesteel/firesteel.h does not include it.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "firesteel/error.h"
#include "firesteel/tensor.h"

namespace firesteel {
namespace tensor_api {

constexpr std::uint8_t kDLPackBool = 6;  // Releases before 0.8 have no name for it.
// In the order of DType.
constexpr std::array<DLDataType, 12> kDLPackTypes = {{{kDLPackBool, 8, 1},
                                                      {kDLUInt, 8, 1},
                                                      {kDLInt, 8, 1},
                                                      {kDLInt, 16, 1},
                                                      {kDLInt, 32, 1},
                                                      {kDLInt, 64, 1},
                                                      {kDLFloat, 16, 1},
                                                      {kDLBfloat, 16, 1},
                                                      {kDLFloat, 32, 1},
                                                      {kDLFloat, 64, 1},
                                                      {kDLComplex, 64, 1},
                                                      {kDLComplex, 128, 1}}};

inline DType from_dlpack_type(DLDataType type) {
  for (std::size_t i = 0; i < kDLPackTypes.size(); ++i) {
    if (kDLPackTypes[i].code == type.code && kDLPackTypes[i].bits == type.bits && type.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  throw Error(ErrorKind::Unsupported,
              "no dtype matches DLPack's code " + std::to_string(type.code) + " with " +
                  std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes");
}

}  // namespace tensor_api

// A view of the memory, as Tensor::view gives one.
inline Tensor from_dlpack(const DLTensor& source, std::shared_ptr<const void> owner = {}) {
  if (source.device.device_type != kDLCPU) {
    throw Error(ErrorKind::Unsupported, "the DLPack tensor is not on the CPU: its device type is " +
                                            std::to_string(source.device.device_type));
  }
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) {
    throw Error(ErrorKind::Invalid, "the DLPack tensor has no shape");
  }
  const DType dtype = tensor_api::from_dlpack_type(source.dtype);
  void* const data =
      source.data != nullptr ? static_cast<char*>(source.data) + source.byte_offset : nullptr;
  std::vector<std::int64_t> shape(source.shape, source.shape + source.ndim);
  if (source.strides == nullptr) return Tensor::view(data, dtype, shape, std::move(owner));
  return Tensor::strided_view(data, dtype, shape, {source.strides, source.strides + source.ndim},
                              std::move(owner));
}

// Takes `source` over: its deleter runs when the last view of it goes, or at once if this throws.
inline Tensor from_dlpack(DLManagedTensor* source) {
  if (source == nullptr) throw Error(ErrorKind::Invalid, "the DLPack tensor is null");
  const std::shared_ptr<DLManagedTensor> owner(source, [](DLManagedTensor* managed) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
  return from_dlpack(source->dl_tensor, owner);
}

// Shares the elements, and keeps them until the receiver calls the deleter.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  struct Exported {
    Tensor tensor;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    DLManagedTensor managed;
  };
  void* const data = tensor.data_ptr();
  auto* const exported = new Exported{tensor, tensor.shape(), tensor.strides(), {}};
  exported->managed = {
      {data,
       {kDLCPU, 0},
       tensor.dim(),
       tensor_api::kDLPackTypes[static_cast<std::size_t>(tensor.dtype())],
       exported->shape.data(),
       exported->strides.data(),
       0},
      exported,
      [](DLManagedTensor* managed) { delete static_cast<Exported*>(managed->manager_ctx); }};
  return &exported->managed;
}

}  // namespace firesteel
