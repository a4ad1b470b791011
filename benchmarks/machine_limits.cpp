// Prints the machine's float32 FMA peak and its bandwidth for reading memory, as JSON.
// Usage: machine_limits THREADS

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

// Independent chains, enough to fill the FMA pipes (latency times ports) without spilling.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif
constexpr int kSteps = 2'000'000;
// Several times the largest caches.
constexpr std::size_t kBytes = std::size_t{1} << 30;
// A core reads faster from several places at once, as each gets a prefetcher.
constexpr int kStreams = 4;
// Noise only ever slows a run, so the best of many short ones is the limit.
constexpr int kComputeRepeats = 300;
constexpr int kReadRepeats = 25;

// Makes the compiler produce a value that nothing uses.
void keep(Vector value) { asm volatile("" : : "m"(value)); }

void multiply_and_add() {
  const volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  std::array<Vector, kChains> chains{};
  for (Vector& chain : chains) chain += unknown;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll kChains
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  for (const Vector chain : chains) keep(chain);
}

void read_memory(const Vector* data, std::size_t count) {
  const std::size_t length = count / kStreams;
  std::array<Vector, kStreams> sums{};
  for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll kStreams
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += data[stream * length + i];
  }
  for (const Vector sum : sums) keep(sum);
}

// The shortest time in which all threads do `work(thread)` at once.
template <typename Work>
double best_seconds(int threads, int repeats, const Work& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> laps;
  laps.reserve(repeats + 1);
  std::barrier lap(threads, [&]() noexcept { laps.push_back(Clock::now()); });
  std::vector<std::thread> team;
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      lap.arrive_and_wait();
      for (int repeat = 0; repeat < repeats; ++repeat) {
        work(thread);
        lap.arrive_and_wait();
      }
    });
  }
  for (std::thread& member : team) member.join();
  auto best = Clock::duration::max();
  for (int i = 0; i < repeats; ++i) best = std::min(best, laps[i + 1] - laps[i]);
  return std::chrono::duration<double>(best).count();
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: machine_limits THREADS\n", stderr);
    return 2;
  }
  const double operations = 2.0 * kLanes * kChains * kSteps * threads;
  const double computing = best_seconds(threads, kComputeRepeats, [](int) { multiply_and_add(); });

  const std::vector<Vector> data(kBytes / sizeof(Vector), Vector{} + 1.0F);
  const std::size_t share = data.size() / threads;
  const double reading = best_seconds(
      threads, kReadRepeats, [&](int thread) { read_memory(&data[thread * share], share); });

  std::printf("{\"gigaflops\": %.1f, \"gigabytes_per_second\": %.1f}\n",
              operations / computing / 1e9, kBytes / reading / 1e9);
}
