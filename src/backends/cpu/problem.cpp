#include "backends/cpu/problem.h"

#include <algorithm>
#include <cmath>

namespace firesteel::cpu {

std::int64_t typical(const Size& size) { return std::max<std::int64_t>(size.hint(), 1); }

Block even_block(const Size& extent, std::int64_t longest, std::int64_t unit) {
  longest = std::max(longest / unit, std::int64_t{1}) * unit;
  if (provably_at_most(extent, longest)) return std::nullopt;
  if (!extent.is_constant()) return longest;
  return ceil_divide(ceil_divide(extent, ceil_divide(extent, longest)), unit).constant() * unit;
}

std::vector<Block> blocks_near(Block block, const Size& extent, std::int64_t unit) {
  const std::int64_t length = std::min(block.value_or(INT64_MAX), typical(extent));
  std::vector<Block> near = {even_block(extent, (length + unit) / 2, unit)};
  if (length < typical(extent)) near.push_back(even_block(extent, 2 * length, unit));
  return near;
}

TaskShape task_of(const loop::Loops& loops, double iterations, std::int64_t unit) {
  TaskShape task(loops.size());
  for (std::size_t i = loops.size(); i-- > 0; unit = 1) {
    const Size& extent = loops[i].extent;
    const auto length = static_cast<double>(typical(extent));
    // Equal blocks, where the extent is known.
    const double wanted =
        extent.is_constant()
            ? length / std::max(std::floor(length / std::max(iterations, 1.0)), 1.0)
            : std::max(iterations, 1.0);
    task[i] = static_cast<std::int64_t>(std::ceil(wanted / static_cast<double>(unit))) * unit;
    iterations = std::floor(iterations / std::min(length, static_cast<double>(task[i])));
  }
  return task;
}

std::vector<TaskShape> tasks_near(const TaskShape& task, const loop::Loops& loops,
                                  std::int64_t unit) {
  constexpr double kStep = 4;
  double iterations = 1;
  for (std::size_t i = 0; i < loops.size(); ++i) {
    iterations *= static_cast<double>(std::min(task[i], typical(loops[i].extent)));
  }
  return {task_of(loops, iterations / kStep, unit), task_of(loops, iterations * kStep, unit)};
}

}  // namespace firesteel::cpu
