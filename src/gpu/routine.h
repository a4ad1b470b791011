// A call of a vendor's library, made ready for one problem.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "gpu/gpu.h"
#include "gpu/problems.h"
#include "support/dtype.h"

namespace firesteel::gpu {

// Where a library may round float32 factors to TF32. Generated kernels never do.
struct Precision {
  bool tf32_products = false;
  bool tf32_convolutions = false;
};

// For one thread at a time, within the GPU's Scope.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual std::int64_t workspace_bytes() const = 0;
  // The buffers are aligned to 16 bytes and the workspace to 256. False if the library declines
  // after all.
  virtual bool launch(std::span<void* const> buffers, void* workspace, Stream stream) = 0;
};

// Whether cuBLASLt can be opened.
bool has_libraries();

// Null if the library is not there, or does not take the problem. Results do not vary from run to
// run.
std::unique_ptr<Routine> find_routine(const MatrixProduct<std::int64_t>& problem, Gpu& gpu,
                                      Precision precision);
std::unique_ptr<Routine> find_routine(const Convolution<std::int64_t>& problem, Gpu& gpu,
                                      Precision precision);

// The first element.
template <std::size_t kRank>
void* address_of(const Operand<std::int64_t, kRank>& operand, DType dtype,
                 std::span<void* const> buffers) {
  return static_cast<std::byte*>(buffers[operand.buffer]) + (operand.offset * byte_size(dtype));
}

// A library's descriptor, which is destroyed with this.
class Descriptor {
 public:
  explicit Descriptor(const Function<void*>& destroy) : destroy_(&destroy) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (handle_ != nullptr) static_cast<void>((*destroy_)(handle_));
  }

  void** to_create() { return &handle_; }
  void* get() const { return handle_; }

 private:
  const Function<void*>* destroy_;
  void* handle_ = nullptr;
};

}  // namespace firesteel::gpu
