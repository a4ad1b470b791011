// What stands behind a Tensor that is not contiguous memory, and how a trace hears of tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "firesteel/tensor.h"

namespace firesteel::io {

// Elements that are in memory.
struct Memory {
  void* data = nullptr;
  std::span<const std::int64_t> strides;  // None for row-major order.
};

// A view with strides, or a tensor that a trace has yet to compute.
class Indirect {
 public:
  virtual ~Indirect() = default;
  // These two throw if the elements have not been computed.
  virtual Memory memory() const = 0;
  virtual const std::shared_ptr<const void>& owner() const = 0;
  virtual void note_shape_read() const {}
};

class Watcher {
 public:
  virtual ~Watcher() = default;
  // A tensor was made over new memory or the caller's. If that is borrowed, nothing keeps it.
  virtual void note_made(const Tensor& tensor, bool is_borrowed) = 0;
  // The caller is about to get the tensor's address.
  virtual void note_access(const Tensor& tensor) = 0;
};

// This thread's, or null.
Watcher*& watcher();

}  // namespace firesteel::io

// The parts of the public types, without a word to the watcher.
struct firesteel::tensor_api::Access {
  static const std::vector<std::int64_t>& shape(const Tensor& tensor) { return tensor.shape_; }
  static const io::Indirect* indirect(const Tensor& tensor) {
    return tensor.data_ == nullptr ? static_cast<const io::Indirect*>(tensor.owner_.get())
                                   : nullptr;
  }
  static io::Memory memory(const Tensor& tensor) {
    const io::Indirect* const behind = indirect(tensor);
    return behind != nullptr ? behind->memory() : io::Memory{tensor.data_};
  }
  static const std::shared_ptr<const void>& owner(const Tensor& tensor) {
    const io::Indirect* const behind = indirect(tensor);
    return behind != nullptr ? behind->owner() : tensor.owner_;
  }
  static Tensor in_memory(void* data, DType dtype, std::vector<std::int64_t> shape,
                          std::span<const std::int64_t> strides, std::shared_ptr<const void> owner);
  static Tensor behind(std::shared_ptr<const io::Indirect> indirect, DType dtype,
                       std::vector<std::int64_t> shape);

  static std::int64_t value(const SymInt& integer) { return integer.value_; }
  static const void* formula(const SymInt& integer) { return integer.formula_.get(); }
  static SymInt symbolic(std::int64_t value, std::shared_ptr<const void> formula) {
    SymInt integer(value);
    integer.formula_ = std::move(formula);
    return integer;
  }
};

namespace firesteel::io {

// `tensor` itself, unless it is a view with strides: then a contiguous copy.
Tensor packed(const Tensor& tensor);

}  // namespace firesteel::io
