#include "support/stack.h"

#include <pthread.h>

#include <cstdint>
#include <future>

namespace firesteel {
namespace {

// Linux gives a thread 8 MiB by default.
constexpr std::size_t kLargeStackBytes = std::size_t{8} << 20;

std::uintptr_t find_end_of_stack() {
  pthread_attr_t attributes;
  void* end = nullptr;
  std::size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  pthread_attr_getstack(&attributes, &end, &bytes);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<std::uintptr_t>(end);
}

bool has_large_stack() {
  static const thread_local std::uintptr_t end = find_end_of_stack();
  return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - end >= kLargeStackBytes / 2;
}

}  // namespace

void with_large_stack(const std::function<void()>& action) {
  if (has_large_stack()) return action();
  std::packaged_task<void()> task(action);
  std::future<void> done = task.get_future();
  const auto perform = [](void* given) -> void* {
    (*static_cast<decltype(task)*>(given))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kLargeStackBytes);
  pthread_t thread;
  if (pthread_create(&thread, &attributes, perform, &task) == 0) {
    pthread_join(thread, nullptr);
  } else {
    task();
  }
  pthread_attr_destroy(&attributes);
  done.get();
}

}  // namespace firesteel
