// A test double of a machine with two GPUs: one library that stands in for NVIDIA's driver,
// cuBLASLt, cuDNN, and the CUDA runtime under PyTorch. It is compiled against NVIDIA's own headers.
//
// It is stricter than the real ones. The host cannot touch a device's addresses, new memory is full
// of NaNs, and work runs only when something waits for its stream, so a missing wait shows. Each
// misuse fails the call and is noted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "emulator/emulator.h"
#include "gpu/shared_library.h"

namespace firesteel::cuda_double {

constexpr int kDeviceCount = 2;

inline void require(bool condition, const char* rule) {
  if (!condition) throw std::runtime_error(rule);
}

// A failure that is not the caller's fault.
struct Refusal {
  int status;
};

using Work = std::function<void()>;

struct Graph {
  int device;
  std::vector<Work> works;
};

struct Stream {
  int device;
  std::deque<Work> waiting;
  std::int64_t done = 0;
  std::unique_ptr<Graph> capture;

  void enqueue(Work work);
  void run_until(std::int64_t count);
  std::int64_t end() const { return done + std::ssize(waiting); }
  void synchronize();
};

struct Event {
  int device;
  Stream* stream = nullptr;
  std::int64_t position = 0;
};

class Machine {
 public:
  Machine();

  // Of the calling thread, the innermost last.
  static std::vector<int>& contexts();
  static int device();

  Stream& stream(void* handle);
  Stream* new_stream(bool is_non_blocking);
  void synchronize_device();
  bool is_capturing() const;
  void record(Event& event, void* stream_handle);
  void begin_capture(void* stream_handle);
  Graph* end_capture(void* stream_handle);
  void launch(const Graph& graph, void* stream_handle);

  void* allocate(std::size_t bytes);
  void* allocate_pinned(std::size_t bytes);
  void free(void* address);
  static bool is_on_device(const void* address);
  // Where the host has a device's address. Others stay as they are.
  static std::byte* on_host(const void* address);
  // What a kernel on the device may touch at this address of the host.
  emulator::Range allocation_at(std::uint64_t address, int device) const;
  // As `on_host`, but all the bytes must lie in one allocation of the device.
  std::byte* access(const void* address, std::size_t bytes, int device) const;
  bool is_pinned(const void* address) const;
  // In any direction.
  void copy(void* target, const void* source, std::size_t bytes, void* stream_handle);

  std::recursive_mutex mutex;
  std::map<std::string, std::int64_t> counts;  // Of each kind of call.
  std::string misuses;

 private:
  static constexpr int kPinned = -1;
  struct Allocation {
    std::size_t bytes;
    int device;
  };

  void* add_allocation(std::size_t bytes, int device);

  std::deque<Stream> streams_;  // The default streams come first.
  std::map<std::uint64_t, Allocation> allocations_;
};

Machine& machine();

// Whether FIRESTEEL_DOUBLE, a list of words, has this one. driver.cpp and the libraries name them.
bool is_told(const char* word);

// The body of a function of the interface. A misuse gives the status `invalid`.
int guarded_status(const char* name, int invalid, const Work& body);
template <typename Status>
Status guarded(const char* name, Status invalid, const Work& body) {
  return static_cast<Status>(guarded_status(name, invalid, body));
}

// The double's handles are its own objects. Using one that is gone, or of another kind, is a
// misuse.
template <typename Object>
std::map<const void*, std::shared_ptr<Object>>& objects() {
  static auto& all = *new std::map<const void*, std::shared_ptr<Object>>;
  return all;
}
template <typename Handle, typename Object>
void create(Handle* handle, Object object) {
  const auto made = std::make_shared<Object>(std::move(object));
  objects<Object>()[made.get()] = made;
  *handle = reinterpret_cast<Handle>(made.get());
}
template <typename Object>
Object& find(const void* handle) {
  require(objects<Object>().contains(handle), "a handle is not valid");
  return *objects<Object>()[handle];
}
template <typename Object>
void destroy(const void* handle) {
  require(objects<Object>().erase(handle) == 1, "a handle is not valid");
}

// Whether Firesteel's declaration of a function passes what NVIDIA's takes.
template <typename Ours, typename Theirs>
constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Our = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Our>) {
      return true;
    } else {
      return sizeof(Our) == sizeof(std::remove_pointer_t<Theirs>);
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs>;
  }
}
template <typename... Ours, typename Status, typename... Theirs>
bool agrees(const gpu::Function<Ours...>& ours, Status (*)(Theirs...), const std::string& symbol) {
  static_assert(sizeof(Status) == sizeof(int) && (passes_as<Ours, Theirs>() && ...));
  return ours.name() == symbol;
}

// NVIDIA's header may turn a name into that of a later version.
#define FIRESTEEL_QUOTED(symbol) #symbol
#define FIRESTEEL_AGREES(ours, theirs) \
  require(agrees(ours, theirs, FIRESTEEL_QUOTED(theirs)), "Firesteel misnames " #theirs)

}  // namespace firesteel::cuda_double
