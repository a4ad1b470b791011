// What a schedule is chosen for, and what all strategies ask of it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cuda/device.h"
#include "backends/schedule.h"
#include "ir/loop/kernel.h"

namespace firesteel::cuda {

// The kernel may be one of several that stand for one of the program's. Buffers that the program
// lacks are then scratch memory.
struct Problem {
  const loop::Kernel& kernel;
  const loop::Program& program;
  const Device& device;

  Problem with(const loop::Kernel& other) const { return {other, program, device}; }
  bool is_row(int buffer) const;
};

// Every setting is a number, and one that is 0 is left out.
Schedule make_schedule(std::string strategy,
                       const std::vector<std::pair<std::string_view, std::int64_t>>& settings);
int setting(const Schedule& schedule, std::string_view name);

// By the hints, and at least 1.
std::int64_t typical(const loop::Loops& loops);
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
int power_of_two_from(std::int64_t count, int most);
// The largest power of two up to `most` that is known to divide `size`.
int power_of_two_in(const Size& size, int most);

// The 16-bit floats that `term` widens, or else itself.
loop::TermRef before_widening(const loop::TermRef& term);
bool is_contiguous_along(const loop::Term& load, const loop::Loop& loop);
// The places and loads of these stores.
std::vector<loop::TermRef> accesses_of(std::span<const loop::Store> stores);
// How many neighbours along `loop` a thread takes, so that its accesses are as wide as they can be.
int lanes_along(const loop::Loop& loop, std::span<const loop::TermRef> accesses);
int cost_of(std::span<const loop::Store> stores);

}  // namespace firesteel::cuda
