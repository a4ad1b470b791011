// Drafts, temporary folders and child processes must go however the command ends.
#pragma once

#include <functional>
#include <mutex>

namespace firesteel {

// From now on, a signal that would end the process first carries out every Cleanup. Only a
// program's main function may call this, before there is a second thread.
void clean_up_on_signals();

// Such a signal waits until the result goes. Make a thing and its Cleanup under one.
[[nodiscard]] std::unique_lock<std::recursive_mutex> defer_signals();

// Calls `undo`, which must not throw, when it goes or at a signal, the latest first.
class Cleanup {
 public:
  explicit Cleanup(std::function<void()> undo);
  ~Cleanup();
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;

  void cancel();

 private:
  std::function<void()> undo_;
};

}  // namespace firesteel
