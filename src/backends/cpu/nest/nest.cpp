#include "backends/cpu/nest/nest.h"

#include <algorithm>

#include "backends/cpu/emit/pass.h"

namespace firesteel::cpu {
namespace {

using loop::Kernel;
using loop::Pass;
using loop::Store;
using loop::TermRef;

// Finding a task's place takes a few divisions, which this much work makes negligible.
constexpr double kWorkInATask = 2048;
// More would not leave registers for the constants.
constexpr int kMostVectors = 4;

// For one iteration of the kernel's loops, with one lane.
Size work_of(const Kernel& kernel) {
  Size work;
  for (const Pass& pass : kernel.passes) work = work + iterations(pass.loops) * cost_of(pass);
  return work;
}

double iterations_in_a_task(const Kernel& kernel, int lanes) {
  return kWorkInATask * lanes / static_cast<double>(typical(work_of(kernel)));
}

int vectors_for(const Pass& pass) {
  constexpr int kCheap = 12;
  constexpr int kCostly = 64;
  const int cost = cost_of(pass);
  int vectors = cost <= kCostly ? 2 : 1;
  if (cost <= kCheap) vectors = kMostVectors;
  // Wide elements take two registers for each vector, and gathers gain nothing.
  loop::TermWalk walk([&](const TermRef& term) {
    if (term->counters != 0 && byte_size(term->dtype) == 8) vectors = std::min(vectors, 2);
  });
  for (const Store& store : pass.stores) walk(store.value);
  return vectors;
}

// Scans and updates go one at a time, unless their places lie side by side: lanes that are
// scattered may meet.
bool is_scalar(const Kernel& kernel) {
  if (kernel.loops.empty()) return true;
  const Store& first = kernel.passes[0].stores[0];
  if (first.mode != Store::Mode::Scan && first.mode != Store::Mode::Update) return false;
  const Size& column = kernel.loops.back().counter;
  const auto moves = [&](const TermRef& term) {
    return (term->counters & loop::counters_of(column)) != 0;
  };
  return first.place && (stride_along(first.place->offset(), column) != Size(1) ||
                         std::ranges::any_of(first.place->operands, moves));
}

ColumnsSchedule columns_with(const Kernel& kernel, int lanes, int vectors) {
  return {
      lanes, vectors,
      task_of(kernel.loops, iterations_in_a_task(kernel, lanes), std::int64_t{vectors} * lanes)};
}

}  // namespace

RowsSchedule choose_rows(const Problem& problem) {
  const Kernel& kernel = problem.kernel;
  const int lanes = problem.target.lanes(DType::Float32);
  RowsSchedule schedule{.task = task_of(kernel.loops, iterations_in_a_task(kernel, lanes), 1)};
  for (const Pass& pass : kernel.passes) {
    schedule.vectors.push_back(pass.loops.empty() ? 1 : vectors_for(pass));
  }
  return schedule;
}

std::vector<RowsSchedule> neighbours(const Problem& problem, const RowsSchedule& schedule) {
  std::vector<RowsSchedule> found(2, schedule);
  for (std::size_t i = 0; i < schedule.vectors.size(); ++i) {
    if (problem.kernel.passes[i].loops.empty()) continue;
    found[0].vectors[i] = std::max<std::int64_t>(schedule.vectors[i] / 2, 1);
    found[1].vectors[i] = std::min<std::int64_t>(schedule.vectors[i] * 2, kMostVectors);
  }
  vary(found, schedule, &RowsSchedule::task, tasks_near(schedule.task, problem.kernel.loops, 1));
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const RowsSchedule& schedule) {
  const Kernel& kernel = problem.kernel;
  const int lanes = problem.target.lanes(DType::Float32);
  const auto emit_passes = [&] {
    for (std::size_t i = 0; i < kernel.passes.size(); ++i) {
      emit_along_row(emitter, kernel.passes[i],
                     {lanes, static_cast<int>(schedule.vectors[i]) * lanes});
    }
  };
  const Size tasks =
      for_each_task(emitter, kernel.loops, blocks_of(schedule.task),
                    [&](std::span<const Span> spans) { for_each(emitter, spans, emit_passes); });
  return {tasks, iterations(kernel.loops) * (work_of(kernel) / lanes + 1)};
}

ColumnsSchedule choose_columns(const Problem& problem) {
  const Kernel& kernel = problem.kernel;
  if (is_scalar(kernel)) return columns_with(kernel, 1, 1);
  // The first pass needs the width most, as it is the one with loops.
  return columns_with(kernel, problem.target.lanes(DType::Float32), vectors_for(kernel.passes[0]));
}

std::vector<ColumnsSchedule> neighbours(const Problem& problem, const ColumnsSchedule& schedule) {
  std::vector<ColumnsSchedule> found;
  for (const int vectors : {schedule.vectors / 2, schedule.vectors * 2}) {
    if (schedule.lanes == 1 || vectors < 1 || vectors > kMostVectors) continue;
    found.push_back(columns_with(problem.kernel, schedule.lanes, vectors));
  }
  vary(found, schedule, &ColumnsSchedule::task,
       tasks_near(schedule.task, problem.kernel.loops, schedule.cover().wide));
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const ColumnsSchedule& schedule) {
  const Kernel& kernel = problem.kernel;
  if (kernel.loops.empty()) {
    for (const Pass& pass : kernel.passes) emit_in_order(emitter, pass);
    return {1, work_of(kernel)};
  }
  const Size tasks = for_each_task(
      emitter, kernel.loops, blocks_of(schedule.task),
      [&](std::span<const Span> spans) { emit_strips(emitter, kernel, spans, schedule.cover()); });
  return {tasks, work_along_columns(kernel, schedule.lanes)};
}

Size work_along_columns(const Kernel& kernel, int lanes) {
  return iterations(kernel.loops) * work_of(kernel) / lanes;
}

void emit_strips(Emitter& emitter, const Kernel& kernel, std::span<const Span> spans, Cover cover) {
  for_each(emitter, spans.first(spans.size() - 1), [&] {
    for_each_strip(emitter, spans.back(), cover, [&] {
      for (const Pass& pass : kernel.passes) emit_in_order(emitter, pass);
    });
  });
}

}  // namespace firesteel::cpu
