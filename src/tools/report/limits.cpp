#include "tools/report/limits.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>

#include "compiler/backends.h"
#include "compiler/machine_code.h"
#include "runtime/plan/allocation.h"
#include "runtime/plan/team.h"
#include "support/text.h"

namespace firesteel::report {
namespace {

// Each trial is long beside the start of a team, and short beside a time slice.
constexpr std::int64_t kStepsInATrial = 200'000;
constexpr std::int64_t kBytesInATrial = std::int64_t{16} << 20;
// Within any first-level cache.
constexpr std::int64_t kSmallestShare = std::int64_t{16} << 10;

// Each thread calls the function on its own share of the memory.
struct Trial {
  runtime::KernelFunction function;
  std::byte* memory;
  std::int64_t share_bytes;
  std::int64_t rounds;
  std::int64_t bytes_in_a_round = 0;
  int team_size = 1;  // As granted.

  // Rounds in a second, of all threads. Noise only ever slows a trial, so the best is the limit.
  double best_rate(int threads, double seconds) {
    constexpr int kFewestTrials = 4;
    using Clock = std::chrono::steady_clock;
    double best = 0;
    for (int count = 0; count < kFewestTrials || seconds > 0; ++count) {
      const Clock::time_point start = Clock::now();
      runtime::run_team(threads, take_part, this);
      const double spent = std::chrono::duration<double>(Clock::now() - start).count();
      best = std::max(best, static_cast<double>(rounds * team_size) / spent);
      seconds -= spent;
    }
    return best;
  }

  static void take_part(void* context, int member, int team_size) {
    Trial& trial = *static_cast<Trial*>(context);
    if (member == 0) trial.team_size = team_size;
    void* const share = trial.memory + (member * trial.share_bytes);
    trial.function(&share, &trial.bytes_in_a_round, 0, trial.rounds, nullptr, nullptr);
  }
};

// Pages that were never written are all one page of zeros, and a page lies near its first writer.
void touch_shares(Trial trial, int threads) {
  const auto fill = [](void* context, int member, int /*team_size*/) {
    const Trial& shares = *static_cast<const Trial*>(context);
    std::fill_n(shares.memory + (member * shares.share_bytes), shares.share_bytes, std::byte{0});
  };
  runtime::run_team(threads, fill, &trial);
}

}  // namespace

double Limits::bandwidth_for(double working_set) const {
  const auto larger =
      std::ranges::upper_bound(bandwidths, working_set, {}, &Bandwidth::working_set);
  return (larger == bandwidths.begin() ? larger : larger - 1)->bytes_per_second;
}

Limits measure_limits(int threads, double seconds, std::int64_t memory_bytes) {
  if (threads < 1) fail(ErrorKind::Invalid, "cannot measure the limits of {} threads", threads);
  const std::shared_ptr<const Backend> backend = host_backend();
  const Probes probes = backend->probes();
  const MachineCode machine =
      machine_code(*probes.code, std::array{probes.computing, probes.reading}, *backend, "", 1);

  std::vector<std::int64_t> shares = {kSmallestShare};
  while (2 * shares.back() * threads <= memory_bytes) shares.push_back(2 * shares.back());
  const runtime::Allocation memory(shares.back() * threads);
  Trial trial{machine.functions.at(probes.computing), memory.data(), shares.back(), kStepsInATrial};
  touch_shares(trial, threads);

  // A third of the time each for computing, for the caches and for memory.
  seconds /= 3;
  Limits limits{probes.flops_in_a_round * trial.best_rate(threads, seconds)};
  trial.function = machine.functions.at(probes.reading);
  for (const std::int64_t share : shares) {
    trial.rounds = std::max<std::int64_t>(kBytesInATrial / share, 1);
    trial.bytes_in_a_round = share;
    const double allowed =
        share == shares.back() ? seconds : seconds / static_cast<double>(shares.size());
    const auto bytes = static_cast<double>(share);
    const double rate = bytes * trial.best_rate(threads, allowed);
    for (Bandwidth& smaller : limits.bandwidths) {
      smaller.bytes_per_second = std::max(smaller.bytes_per_second, rate);
    }
    limits.bandwidths.push_back({bytes * trial.team_size, rate});
  }
  return limits;
}

Limits machine_limits(int threads) {
  constexpr double kSeconds = 0.4;
  // Machines with more cores have more cache.
  constexpr std::int64_t kBytesForAThread = std::int64_t{32} << 20;
  static std::mutex mutex;
  static std::map<int, Limits> measured;
  const std::scoped_lock lock(mutex);
  if (!measured.contains(threads)) {
    measured[threads] =
        measure_limits(threads, kSeconds, std::clamp(threads, 8, 32) * kBytesForAThread);
  }
  return measured[threads];
}

}  // namespace firesteel::report
