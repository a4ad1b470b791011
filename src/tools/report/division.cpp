#include "tools/report/division.h"

#include <algorithm>
#include <utility>

#include "compiler/details.h"
#include "compiler/tiling.h"
#include "runtime/plan/schedule.h"

namespace firesteel::report {
namespace {

// Each band is one task, and takes the next of the matrices or else of the rows.
Tiling repeat_for_bands(const Tiling& band, std::int64_t count, bool takes_matrices) {
  Tiling whole{band.extents, band.row_edges, band.column_edges, {}, count};
  (takes_matrices ? whole.extents.batch : whole.extents.rows) *= count;
  for (std::int64_t task = 0; task < count && !whole.is_cut_short(); ++task) {
    const std::int64_t first_row = takes_matrices ? 0 : task * band.extents.rows;
    for (Tiling::Block block : band.blocks) {
      block.turn += block.task * static_cast<std::int64_t>(Tiling::kMostBlocks);
      block.task = task;
      block.batch += takes_matrices ? task * band.extents.batch : 0;
      for (std::int64_t& row : block.rows) row += first_row;
      whole.blocks.push_back(block);
    }
    for (const std::int64_t edge : band.row_edges) {
      if (first_row + edge > whole.row_edges.back()) whole.row_edges.push_back(first_row + edge);
    }
  }
  return whole;
}

}  // namespace

std::optional<Division> find_division(const CompiledGraph& compiled, int step,
                                      std::span<const std::int64_t> parameters, int threads,
                                      Tiling::Extents extents, Tiling::Role role) {
  const Details& details = *compiled.details;
  const loop::Kernel& kernel = details.loops.kernels[step];
  const Schedule& schedule = details.schedules.distinct[details.schedules.of_kernel[step]].schedule;
  std::optional<Tiling> tiling =
      tiling_of(*details.backend, kernel, details.loops, schedule, parameters, role, extents.depth);
  if (!tiling) return std::nullopt;
  Division division{std::move(*tiling), step};
  if (kernel.band) {
    division.tiling =
        repeat_for_bands(division.tiling, evaluate(kernel.band->loop.extent, parameters),
                         division.tiling.extents.batch < extents.batch);
  }
  const runtime::Plan& plan = compiled.main.plan();
  const std::vector<std::int64_t> values = plan.formulas.evaluate(parameters);
  const std::int64_t tasks = values[plan.steps[step].tasks];
  if (division.tiling.extents != extents || division.tiling.tasks != tasks ||
      division.tiling.is_cut_short()) {
    return std::nullopt;
  }

  const auto is_chained = [&](int own) {
    return own < std::ssize(plan.steps) && plan.steps[own].link == runtime::Step::Link::Chained;
  };
  while (is_chained(division.first_step)) --division.first_step;
  std::int64_t work = values[plan.steps[division.first_step].work];
  for (int own = division.first_step + 1; is_chained(own); ++own) {
    work += values[plan.steps[own].work];
  }
  if (runtime::is_worth_a_team(plan.steps, values.data())) {
    division.threads =
        static_cast<int>(std::min<std::int64_t>(runtime::most_threads(tasks, work), threads));
  }
  return division;
}

}  // namespace firesteel::report
