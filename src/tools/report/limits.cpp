#include "tools/report/limits.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <span>

#include "backends/vector_ir/builder.h"
#include "compiler/compile.h"
#include "compiler/machine_code.h"
#include "runtime/plan/allocation.h"
#include "runtime/plan/team.h"
#include "support/text.h"

namespace firesteel::report {
namespace {

using vector_ir::Register;

// Each trial is long beside the start of a team, and short beside a time slice.
constexpr std::int64_t kStepsInATrial = 200'000;
constexpr std::int64_t kBytesInATrial = std::int64_t{16} << 20;
// A core reads faster from several places at once, as each gets a prefetcher.
constexpr int kStreams = 4;
constexpr int kVectorsInAStep = 2;
// Within any first-level cache.
constexpr std::int64_t kSmallestShare = std::int64_t{16} << 10;

// Independent chains, enough to fill the multipliers (latency times ports) without spilling.
int chain_count(const Target& target) { return target.vector_registers * 3 / 4; }

// Both probes are kernels with one buffer, and do as many rounds as they are given tasks.
Register buffer_of(vector_ir::Builder& builder) {
  return load_address(builder.argument(0, {.is_address = true}), 0, DType::Float32);
}

// Storing them keeps the work that made them.
void store_all(Register data, std::span<const vector_ir::Variable> values) {
  for (int i = 0; i < std::ssize(values); ++i) {
    const Register value = values[i].get();
    store(offset(data, i * value.lanes()), value);
  }
}

vector_ir::Function write_computing(const Target& target) {
  const int lanes = target.lanes(DType::Float32);
  vector_ir::Builder builder;
  const Register data = buffer_of(builder);
  const Register factor = load(data, lanes);
  std::vector<vector_ir::Variable> chains;
  for (int i = 1; i <= chain_count(target); ++i) {
    chains.emplace_back(load(offset(data, i * lanes), lanes));
  }
  builder.loop(0, builder.argument(3, {}), 1, [&](Register) {
    for (const vector_ir::Variable& chain : chains)
      chain.set(multiply_add(factor, factor, chain.get()));
  });
  store_all(data, chains);
  return std::move(builder).finish("measure_computing");
}

// Its parameter is the length of a stream.
vector_ir::Function write_reading(const Target& target) {
  const int lanes = target.lanes(DType::Float32);
  vector_ir::Builder builder;
  const Register data = buffer_of(builder);
  const Register length = load(builder.argument(1, {.is_address = true}));
  std::vector<vector_ir::Variable> sums;
  while (std::ssize(sums) < std::ptrdiff_t{kStreams} * kVectorsInAStep) {
    sums.emplace_back(builder.constant({DType::Float32, lanes}, 0.0));
  }
  builder.loop(0, builder.argument(3, {}), 1, [&](Register) {
    builder.loop(0, length, kVectorsInAStep * lanes, [&](Register at) {
      for (int i = 0; i < std::ssize(sums); ++i) {
        const Register stream = offset(data, length * (i / kVectorsInAStep));
        sums[i].set(sums[i].get() +
                    load(offset(stream, at + (i % kVectorsInAStep * lanes)), lanes));
      }
    });
  });
  store_all(data, sums);
  return std::move(builder).finish("measure_reading");
}

// Each thread calls the function on its own share of the memory.
struct Trial {
  runtime::KernelFunction function;
  std::byte* memory;
  std::int64_t share_bytes;
  std::int64_t rounds;
  std::int64_t stream_length = 0;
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
    trial.function(&share, &trial.stream_length, 0, trial.rounds, nullptr, nullptr);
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
  const Target target = host_target();
  const std::array functions = {write_computing(target), write_reading(target)};
  const MachineCode probes = machine_code(functions, target, "", 1);

  std::vector<std::int64_t> shares = {kSmallestShare};
  while (2 * shares.back() * threads <= memory_bytes) shares.push_back(2 * shares.back());
  const runtime::Allocation memory(shares.back() * threads);
  Trial trial{probes.functions[0], memory.data(), shares.back(), kStepsInATrial};
  touch_shares(trial, threads);

  // A third of the time each for computing, for the caches and for memory.
  seconds /= 3;
  Limits limits{2.0 * target.lanes(DType::Float32) * chain_count(target) *
                trial.best_rate(threads, seconds)};
  trial.function = probes.functions[1];
  for (const std::int64_t share : shares) {
    trial.rounds = std::max<std::int64_t>(kBytesInATrial / share, 1);
    trial.stream_length = share / kStreams / byte_size(DType::Float32);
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
