#include "runtime/plan/team.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>
#include <string>

#include "runtime/plan/openmp.h"
#include "runtime/plan/thread_pool.h"

namespace firesteel::runtime {
namespace {

// The thread's rounding, and whether it flushes denormals.
#ifdef __x86_64__
std::uint64_t float_mode() {
  constexpr unsigned kExceptionFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kExceptionFlags;
}
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

struct TeamCall {
  TeamBody body;
  void* context;
  const OpenMp* openmp;
  std::uint64_t mode = float_mode();

  // The threads are PyTorch's too, so each gets its own mode back.
  static void join(void* shared, int member, int team_size) {
    const TeamCall& call = *static_cast<const TeamCall*>(shared);
    const std::uint64_t own = float_mode();
    if (own != call.mode) set_float_mode(call.mode);
    call.body(call.context, member, team_size);
    if (own != call.mode) set_float_mode(own);
  }

  static void join_from_openmp(void* shared) {
    const OpenMp& openmp = *static_cast<const TeamCall*>(shared)->openmp;
    join(shared, openmp.member(), openmp.team_size());
  }
};

// Linux marks a process from its fork until it runs another program.
bool is_marked_as_forked() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The flags are the seventh field after the program's name, which may hold any character.
  status.erase(0, status.rfind(')') + 1);
  std::istringstream fields(status);
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

// A child has none of its parent's threads, and GNU's runtime would wait for them forever if anyone
// in the parent had a team. That cannot be asked, so a child never starts a team of OpenMP's.
struct ThreadSource {
  bool is_forked;
  std::optional<OpenMp> openmp = is_forked ? loaded_openmp() : load_openmp();
};

// There is no lock around these, because a fork could leave one held forever.
constinit std::atomic<const ThreadSource*> known_source = nullptr;
constinit std::atomic<bool> has_seen_fork = false;
constinit thread_local std::unique_ptr<ThreadPool> own_pool;

void forget_parents_threads() {
  has_seen_fork = true;
  known_source = nullptr;
  // Its destructor would wait for them.
  [[maybe_unused]] const ThreadPool* const abandoned = own_pool.release();
}
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, forget_parents_threads);

const ThreadSource& thread_source() {
  const ThreadSource* known = known_source;
  if (known != nullptr) return *known;
  // The fork may have come before this code was loaded.
  std::unique_ptr<const ThreadSource> found(
      new ThreadSource{has_seen_fork || is_marked_as_forked()});
  return known_source.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

}  // namespace

void run_team(int threads, TeamBody body, void* context) {
  if (threads <= 1) return body(context, 0, 1);
  const auto& [is_forked, openmp] = thread_source();
  if (openmp && openmp->in_parallel() != 0) return body(context, 0, 1);
  TeamCall call{body, context, openmp ? &*openmp : nullptr};
  if (openmp && !is_forked) return openmp->parallel(TeamCall::join_from_openmp, &call, threads, 0);
  if (!own_pool) own_pool = std::make_unique<ThreadPool>();
  own_pool->run(threads, TeamCall::join, &call);
}

}  // namespace firesteel::runtime
