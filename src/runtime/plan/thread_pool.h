// A team without OpenMP, for a forked child and for a program that cannot load it.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <deque>

#include "runtime/plan/team.h"

namespace firesteel::runtime {

// For one calling thread. Its workers start when they are first needed, and end with it.
class ThreadPool {
 public:
  ThreadPool();
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // As run_team. The team is smaller if the system grants no more threads.
  void run(int threads, TeamBody body, void* context);

 private:
  struct Worker {
    ThreadPool* pool;
    int member;
    pthread_t thread = {};
    sem_t start = {};
  };
  static void* serve(void* worker);
  bool add_worker();

  std::deque<Worker> workers_;
  sem_t finished_ = {};
  TeamBody body_ = nullptr;  // Null tells the workers to end.
  void* context_ = nullptr;
  int team_size_ = 0;
};

// Spends a moment of a busy wait.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace firesteel::runtime
