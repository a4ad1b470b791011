#include "support/cleanup.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

namespace firesteel {
namespace {

struct Pending {
  std::recursive_mutex mutex;
  std::vector<const std::function<void()>*> actions;
};

// Null in a library, whose signals are its host's. Never freed: a signal may come during exit.
Pending* pending = nullptr;

[[noreturn]] void end_at_signal(sigset_t watched) {
  int number = 0;
  sigwait(&watched, &number);
  // It stays locked, so the other threads make nothing more.
  pending->mutex.lock();
  for (; !pending->actions.empty(); pending->actions.pop_back()) (*pending->actions.back())();
  // A shell stops its script only if the command dies of the signal. A container's first process
  // cannot.
  pthread_sigmask(SIG_UNBLOCK, &watched, nullptr);
  raise(number);
  _exit(128 + number);
}

}  // namespace

void clean_up_on_signals() {
  pending = new Pending;
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGXCPU}) {
    // What is ignored, as under nohup, stays so.
    struct sigaction present = {};
    sigaction(number, nullptr, &present);
    if (present.sa_handler != SIG_IGN) sigaddset(&watched, number);
  }
  // A closed pipe or a limit on file size then fails a write, like a full disk.
  sigset_t blocked = watched;
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  try {
    std::thread(end_at_signal, watched).detach();
  } catch (const std::system_error&) {
    pthread_sigmask(SIG_UNBLOCK, &watched, nullptr);
  }
}

std::unique_lock<std::recursive_mutex> defer_signals() {
  return pending != nullptr ? std::unique_lock(pending->mutex)
                            : std::unique_lock<std::recursive_mutex>();
}

Cleanup::Cleanup(std::function<void()> undo) : undo_(std::move(undo)) {
  if (const auto deferred = defer_signals()) pending->actions.push_back(&undo_);
}

Cleanup::~Cleanup() {
  const auto deferred = defer_signals();
  if (undo_) undo_();
  cancel();
}

void Cleanup::cancel() {
  const auto deferred = defer_signals();
  if (deferred) std::erase(pending->actions, &undo_);
  undo_ = nullptr;
}

}  // namespace firesteel
