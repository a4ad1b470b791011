#include "cuda_double/machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace firesteel::cuda_double {
namespace {

// No page is ever mapped with these bits set, and no size has them.
constexpr std::uint64_t kDeviceMark = std::uint64_t{0xD} << 52;
constexpr std::uint64_t kHostBits = (std::uint64_t{1} << 52) - 1;
constexpr std::size_t kAlignment = 512;
constexpr std::size_t kCapacity = std::size_t{1} << 32;
constexpr int kOutOfMemory = 2;

std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uint64_t>(address); }

}  // namespace

void Stream::enqueue(Work work) {
  if (capture) {
    capture->works.push_back(std::move(work));
  } else {
    waiting.push_back(std::move(work));
  }
}

void Stream::run_until(std::int64_t count) {
  while (done < count) {
    const Work work = std::move(waiting.front());
    waiting.pop_front();
    ++done;
    work();
  }
}

void Stream::synchronize() {
  require(!capture, "a stream is waited for while it is captured");
  run_until(end());
}

Machine::Machine() {
  for (int device = 0; device < kDeviceCount; ++device) streams_.push_back({device});
}

std::vector<int>& Machine::contexts() {
  thread_local std::vector<int> stack;
  return stack;
}

int Machine::device() {
  require(!contexts().empty(), "the thread has no current context");
  return contexts().back();
}

Stream& Machine::stream(void* handle) {
  if (handle == nullptr) return streams_[device()];
  const auto found =
      std::ranges::find(streams_, handle, [](Stream& own) { return static_cast<void*>(&own); });
  require(found != streams_.end(), "a stream is not valid");
  return *found;
}

Stream* Machine::new_stream(bool is_non_blocking) {
  require(is_non_blocking, "a stream would wait for the default stream");
  streams_.push_back({device()});
  return &streams_.back();
}

bool Machine::is_capturing() const {
  return std::ranges::any_of(streams_, [](const Stream& own) { return own.capture != nullptr; });
}

void Machine::synchronize_device() {
  for (Stream& own : streams_) {
    if (own.device == device()) own.synchronize();
  }
}

void Machine::record(Event& event, void* stream_handle) {
  Stream& own = stream(stream_handle);
  require(own.device == event.device, "an event is recorded on another device");
  require(!own.capture, "an event is recorded in a capture");
  event.stream = &own;
  event.position = own.end();
}

void Machine::begin_capture(void* stream_handle) {
  require(stream_handle != nullptr, "the default stream cannot be captured");
  Stream& own = stream(stream_handle);
  require(!own.capture, "a stream is captured twice");
  own.capture = std::make_unique<Graph>(Graph{own.device});
}

Graph* Machine::end_capture(void* stream_handle) {
  const std::unique_ptr<Graph> captured = std::move(stream(stream_handle).capture);
  require(captured != nullptr, "a stream is not being captured");
  Graph* handle = nullptr;
  create(&handle, std::move(*captured));
  return handle;
}

void Machine::launch(const Graph& graph, void* stream_handle) {
  Stream& own = stream(stream_handle);
  require(own.device == graph.device, "a graph is launched on another device");
  require(!own.capture, "a graph is launched in a capture");
  for (const Work& work : graph.works) own.enqueue(work);
}

void* Machine::add_allocation(std::size_t bytes, int device) {
  if (bytes > kCapacity) throw Refusal{kOutOfMemory};
  // The gap keeps an overrun out of the next allocation.
  void* const memory = std::aligned_alloc(kAlignment, ((bytes / kAlignment) + 2) * kAlignment);
  std::memset(memory, 0xFF, bytes);
  allocations_[number_of(memory)] = {bytes, device};
  return memory;
}

void* Machine::allocate(std::size_t bytes) {
  require(bytes > 0, "an allocation has no bytes");
  return reinterpret_cast<void*>(number_of(add_allocation(bytes, device())) | kDeviceMark);
}

void* Machine::allocate_pinned(std::size_t bytes) { return add_allocation(bytes, kPinned); }

void Machine::free(void* address) {
  require(allocations_.erase(number_of(on_host(address))) == 1, "freed memory is not allocated");
  std::free(on_host(address));
}

bool Machine::is_on_device(const void* address) {
  return (number_of(address) & ~kHostBits) == kDeviceMark;
}

std::byte* Machine::on_host(const void* address) {
  return reinterpret_cast<std::byte*>(number_of(address) &
                                      (is_on_device(address) ? kHostBits : ~std::uint64_t{0}));
}

emulator::Range Machine::allocation_at(std::uint64_t address, int device) const {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin()) return {};
  const auto& [begin, allocation] = *--found;
  const bool is_visible = allocation.device == device || allocation.device == kPinned;
  if (!is_visible || address >= begin + allocation.bytes) return {};
  return {begin, begin + allocation.bytes};
}

std::byte* Machine::access(const void* address, std::size_t bytes, int device) const {
  require(is_on_device(address), "an address is not on a device");
  const std::uint64_t first = number_of(on_host(address));
  require(first + bytes <= allocation_at(first, device).end, "an access is out of bounds");
  return on_host(address);
}

bool Machine::is_pinned(const void* address) const {
  return allocation_at(number_of(address), kPinned).end != 0;
}

// Memory of the host that is not pinned is read at once, and has been written when this returns.
void Machine::copy(void* target, const void* source, std::size_t bytes, void* stream_handle) {
  Stream& own = stream(stream_handle);
  const auto is_pageable = [&](const void* address) {
    return !is_on_device(address) && !is_pinned(address);
  };
  const auto place = [this, bytes](const void* address) {
    if (!is_on_device(address)) return on_host(address);
    const bool is_first = allocation_at(number_of(on_host(address)), 0).end != 0;
    return access(address, bytes, is_first ? 0 : 1);
  };
  if (is_pageable(source)) {
    require(!own.capture, "a copy from pageable memory is captured");
    own.enqueue([=, staged = std::string(static_cast<const char*>(source), bytes)] {
      std::memcpy(place(target), staged.data(), bytes);
    });
  } else {
    own.enqueue([=] { std::memmove(place(target), place(source), bytes); });
  }
  if (is_pageable(target)) own.synchronize();
}

Machine& machine() {
  static Machine& only = *new Machine;
  return only;
}

bool is_told(const char* word) {
  const char* const words = std::getenv("FIRESTEEL_DOUBLE");
  return words != nullptr && std::strstr(words, word) != nullptr;
}

int guarded_status(const char* name, int invalid, const Work& body) {
  const std::scoped_lock lock(machine().mutex);
  try {
    body();
    ++machine().counts[name];
    return 0;
  } catch (const Refusal& refusal) {
    return refusal.status;
  } catch (const std::exception& error) {
    const std::string line = std::string(name) + ": " + error.what() + "\n";
    std::fputs(("CUDA double: " + line).c_str(), stderr);
    machine().misuses += line;
    return invalid;
  }
}

}  // namespace firesteel::cuda_double

// For the tests.
#pragma GCC visibility push(default)
extern "C" {

using firesteel::cuda_double::machine;

// How many calls of a function have succeeded.
std::int64_t double_count(const char* name) {
  const std::scoped_lock lock(machine().mutex);
  return machine().counts[name];
}

// Those since the last call, a line for each.
const char* double_take_misuses() {
  thread_local std::string taken;
  const std::scoped_lock lock(machine().mutex);
  taken = std::exchange(machine().misuses, "");
  return taken.c_str();
}

// How much work of a stream has not run yet.
std::int64_t double_waiting(void* stream) {
  const std::scoped_lock lock(machine().mutex);
  return std::ssize(machine().stream(stream).waiting);
}

void* double_on_host(const void* address) {
  return firesteel::cuda_double::Machine::on_host(address);
}
}
#pragma GCC visibility pop
