// What a schedule is chosen for, and the arithmetic of blocks that all schedules share.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/target/target.h"
#include "ir/loop/kernel.h"

namespace firesteel::cpu {

struct Problem {
  const loop::Kernel& kernel;
  const loop::Program& program;
  const Target& target;
};

// By the hints, and at least 1.
std::int64_t typical(const Size& size);

// How many of a loop's iterations are taken at a time. None stands for all.
using Block = std::optional<std::int64_t>;
inline Size length_of(Block block, const Size& extent) { return block ? Size(*block) : extent; }
// Equal blocks that are no longer than `longest`, in multiples of `unit`.
Block even_block(const Size& extent, std::int64_t longest, std::int64_t unit = 1);
// Even blocks of about half and twice the length.
std::vector<Block> blocks_near(Block block, const Size& extent, std::int64_t unit = 1);

// The length of a task along each loop.
using TaskShape = std::vector<std::int64_t>;
// One with about this many iterations, and a multiple of `unit` of the last loop.
TaskShape task_of(const loop::Loops& loops, double iterations, std::int64_t unit);
// Much smaller and much larger ones: the size of a task matters only roughly.
std::vector<TaskShape> tasks_near(const TaskShape& task, const loop::Loops& loops,
                                  std::int64_t unit);

// Adds to `found` a copy of `schedule` for each of these values of one setting.
template <typename Schedule, typename Setting>
void vary(std::vector<Schedule>& found, const Schedule& schedule, Setting Schedule::* setting,
          const std::vector<std::type_identity_t<Setting>>& values) {
  for (const Setting& value : values) found.emplace_back(schedule).*setting = value;
}

}  // namespace firesteel::cpu
