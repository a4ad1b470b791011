#include "runtime/plan/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <vector>

#include "runtime/plan/cores.h"

namespace firesteel::runtime {
namespace {

// Some tens of microseconds: a loop of calls finds the workers awake, and other pools, or the other
// children of one parent, lose little.
constexpr int kSpinsBeforeSleeping = 2000;

constinit thread_local bool is_in_team = false;

void wait_for(sem_t& semaphore) {
  for (int spin = 0; spin < kSpinsBeforeSleeping; ++spin) {
    if (sem_trywait(&semaphore) == 0) return;
    relax();
  }
  while (sem_wait(&semaphore) != 0) continue;  // A signal came.
}

// A new thread inherits its creator's affinity, which OpenMP may have narrowed to one core.
void leave_creators_place(pthread_t thread) {
  const std::vector<int> cpus = cpus_of_bound_teams();
  if (cpus.empty()) return;
  std::vector<cpu_set_t> mask((std::ranges::max(cpus) / CPU_SETSIZE) + 1);
  const std::size_t bytes = mask.size() * sizeof mask[0];
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  pthread_setaffinity_np(thread, bytes, mask.data());
}

}  // namespace

ThreadPool::ThreadPool() { sem_init(&finished_, 0, 0); }

ThreadPool::~ThreadPool() {
  body_ = nullptr;
  for (Worker& worker : workers_) sem_post(&worker.start);
  for (Worker& worker : workers_) pthread_join(worker.thread, nullptr);
}

void ThreadPool::run(int threads, TeamBody body, void* context) {
  if (is_in_team) return body(context, 0, 1);
  while (std::ssize(workers_) + 1 < threads && add_worker()) continue;
  body_ = body;
  context_ = context;
  team_size_ = std::min(threads, static_cast<int>(workers_.size()) + 1);
  for (int member = 1; member < team_size_; ++member) sem_post(&workers_[member - 1].start);
  is_in_team = true;
  body(context, 0, team_size_);
  is_in_team = false;
  for (int member = 1; member < team_size_; ++member) wait_for(finished_);
}

void* ThreadPool::serve(void* worker) {
  auto& [pool, member, thread, start] = *static_cast<Worker*>(worker);
  is_in_team = true;
  for (wait_for(start); pool->body_ != nullptr; wait_for(start)) {
    pool->body_(pool->context_, member, pool->team_size_);
    sem_post(&pool->finished_);
  }
  return nullptr;
}

bool ThreadPool::add_worker() {
  Worker& worker = workers_.emplace_back(Worker{this, static_cast<int>(workers_.size()) + 1});
  sem_init(&worker.start, 0, 0);
  if (pthread_create(&worker.thread, nullptr, serve, &worker) != 0) {
    workers_.pop_back();
    return false;
  }
  leave_creators_place(worker.thread);
  return true;
}

}  // namespace firesteel::runtime
