// Runs the steps of one call on a team of threads.
//
// A step's tasks are cut into units, and each thread starts on its own contiguous share of them,
// so that it tends to read what it wrote in the step before. A thread that runs out takes units
// from the far end of another's share. A step is over when its units are done, not when every
// thread has arrived: one that wakes late or loses its core holds nobody up.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/plan/plan.h"

namespace firesteel::runtime {

// What is left of one thread's share. Each has cache lines of its own.
struct alignas(128) Share {
  struct alignas(8) Left {
    std::uint32_t step = 0;  // Counted from 1. A share of an earlier step stands for a whole one.
    std::uint16_t taken_from_front = 0;
    std::uint16_t taken_from_back = 0;
  };
  std::atomic<Left> left = Left{};
};

struct Call {
  std::span<const Step> steps;
  const std::int64_t* values;  // Of the formulas.
  const std::int64_t* parameters;
  void* const* buffers;  // Of all steps, end to end.
  std::byte* scratch;
  std::int64_t scratch_stride;
  std::span<Share> shares;       // One for each thread that may take part.
  const StepListener* listener;  // May be null.
  // How often the steps run. Each round has buffers and parameters of its own, after the last
  // one's.
  std::int64_t rounds = 1;
  std::size_t parameter_count = 0;
};

// How many threads a step can keep busy, however large the team.
std::int64_t most_threads(std::int64_t tasks, std::int64_t work);

// Whether there is enough to divide to pay for waking a team.
bool is_worth_a_team(std::span<const Step> steps, const std::int64_t* values);

// Likewise for a call with several rounds, whose strands need not wait for each other.
bool is_worth_a_team(const Call& call);

// Throws the first fault, once every thread has stopped.
void run_steps(const Call& call);

}  // namespace firesteel::runtime
