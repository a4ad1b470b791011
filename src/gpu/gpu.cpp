#include "gpu/gpu.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "support/text.h"

namespace firesteel::gpu {
namespace {

Properties properties_of(int device) {
  const auto attribute = [&](int which) {
    int value = 0;
    checked(driver().get_attribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  checked(driver().get_device_name, name.data(), static_cast<int>(name.size()), device);
  Properties found{.name = name.data(),
                   .capability = (10 * attribute(Driver::kCapabilityMajor)) +
                                 attribute(Driver::kCapabilityMinor),
                   .multiprocessors = attribute(Driver::kMultiprocessors),
                   .shared_bytes = attribute(Driver::kMostSharedBytes)};
  const double multiply_adds_in_a_cycle = found.capability == 80 ? 64 : 128;
  found.flops_per_second = 2 * multiply_adds_in_a_cycle * found.multiprocessors * 1e3 *
                           attribute(Driver::kClockKilohertz);
  // Memory moves data on both edges of its clock.
  found.bytes_per_second =
      2e3 * attribute(Driver::kMemoryClockKilohertz) * attribute(Driver::kMemoryBusBits) / 8;
  return found;
}

}  // namespace

Gpu& Gpu::at(int ordinal) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, Gpu*>;
  const std::scoped_lock lock(mutex);
  Gpu*& gpu = opened[ordinal];
  if (gpu == nullptr) gpu = new Gpu(ordinal);
  return *gpu;
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  int device = 0;
  if (driver().get_device(&device, ordinal) != 0) {
    fail(ErrorKind::Invalid, "this machine has no device cuda:{}", ordinal);
  }
  properties_ = properties_of(device);
  checked(driver().retain_primary_context, &context_, device);
  const Scope scope(*this);
  checked(driver().create_stream, &stream_, Driver::kNonBlocking);
  checked(driver().create_stream, &stream_for_capture_, Driver::kNonBlocking);
}

Gpu::Scope::~Scope() {
  void* popped = nullptr;
  std::ignore = driver().pop_context(&popped);
}

Resource Gpu::own(void* handle, const Function<void*>& release) {
  return {handle, [this, &release](void* retired) {
            const std::scoped_lock lock(mutex_);
            retired_.push_back({retired, &release});
          }};
}

Resource Gpu::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* address = nullptr;
  const int status = driver().allocate(&address, bytes);
  if (status == Driver::kOutOfMemory) {
    fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes on cuda:{}", bytes, ordinal_);
  }
  if (status != 0) fail_in_driver(driver().allocate.name(), status);
  return own(address, driver().free);
}

Resource Gpu::upload(const void* data, std::int64_t bytes) {
  Resource memory = allocate(bytes);
  if (!memory) return nullptr;
  checked(driver().upload, memory.get(), data, bytes, stream_);
  checked(driver().synchronize_stream, stream_);
  return memory;
}

void Gpu::sweep() {
  std::vector<Retired> swept;
  {
    const std::scoped_lock lock(mutex_);
    swept.swap(retired_);
  }
  if (swept.empty()) return;
  // Waiting for the whole device would spoil a capture.
  const std::scoped_lock no_capture(capture_mutex_);
  checked(driver().synchronize_context);
  for (const auto& [handle, release] : swept) checked(*release, handle);
}

void Gpu::sweep_graphs() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(retired_, [](const Retired& retired) {
    return retired.release == &driver().destroy_instance && (*retired.release)(retired.handle) == 0;
  });
}

// The last one that came back goes out first, so a steady caller always has the same.
std::shared_ptr<const FaultFlag> Gpu::borrow_flag() {
  constexpr int kFlagsAtOnce = 16;
  const std::scoped_lock lock(mutex_);
  if (idle_flags_.empty()) {
    void* host = nullptr;
    void* device = nullptr;
    checked(driver().allocate_pinned, &host, kFlagsAtOnce * sizeof(std::int32_t),
            Driver::kMappedToDevice);
    checked(driver().map_pinned, &device, host, 0U);
    for (int i = 0; i < kFlagsAtOnce; ++i) {
      void* event = nullptr;
      checked(driver().create_event, &event, Driver::kWithoutTiming);
      idle_flags_.push_back(new FaultFlag{static_cast<std::int32_t*>(host) + i,
                                          static_cast<std::int32_t*>(device) + i, event});
    }
  }
  const FaultFlag* const flag = idle_flags_.back();
  idle_flags_.pop_back();
  *flag->on_host = 0;
  return {flag, [this](const FaultFlag* returned) {
            const std::scoped_lock returning(mutex_);
            idle_flags_.push_back(returned);
          }};
}

}  // namespace firesteel::gpu
