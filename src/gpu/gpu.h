// One GPU, in the primary context that PyTorch and NVIDIA's libraries also use.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gpu/driver.h"

namespace firesteel::gpu {

struct Properties {
  std::string name;
  int capability = 0;  // 90 for 9.0.
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that a block may ask for.
  // As rated, in float32 without tensor cores.
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

// Something of the driver's. Letting go of it calls no driver: that may happen at any time, while
// kernels use it, while a stream is captured, at exit or in a forked child. Gpu::sweep frees it.
using Resource = std::shared_ptr<void>;

// Where kernels report a fault, and an event by which to wait for them.
struct FaultFlag {
  volatile std::int32_t* on_host;
  void* on_device;
  void* event;
};

// Any number of threads may use it at once, each within a Scope.
class Gpu {
 public:
  // Counts as CUDA does. It lasts as long as the process. Throws if there is no such device.
  static Gpu& at(int ordinal);

  // Makes the context the thread's current one for a while.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) { checked(driver().push_context, gpu.context_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  int ordinal() const { return ordinal_; }
  const Properties& properties() const { return properties_; }
  // Ours alone. It does not wait for the default stream.
  Stream stream() const { return stream_; }

  Resource own(void* handle, const Function<void*>& release);
  // It is aligned to 256 bytes, and null for none.
  Resource allocate(std::int64_t bytes);
  // Any stream may read the copy as soon as this returns.
  Resource upload(const void* data, std::int64_t bytes);

  // Frees what has been let go of, after waiting for the device if there is any.
  void sweep();
  // Only the graphs, which need no wait.
  void sweep_graphs();

  // It is clear.
  std::shared_ptr<const FaultFlag> borrow_flag();

  // For one thread at a time, who holds the lock.
  Stream stream_for_capture() const { return stream_for_capture_; }
  std::mutex& capture_lock() { return capture_mutex_; }

 private:
  struct Retired {
    void* handle;
    const Function<void*>* release;
  };

  explicit Gpu(int ordinal);

  int ordinal_;
  Properties properties_;
  void* context_ = nullptr;
  Stream stream_ = nullptr;
  Stream stream_for_capture_ = nullptr;
  std::mutex capture_mutex_;
  std::mutex mutex_;  // Of the two lists.
  std::vector<Retired> retired_;
  std::vector<const FaultFlag*> idle_flags_;
};

}  // namespace firesteel::gpu
