#include "backends/cpu/nest/sort.h"

#include <array>

#include "support/sort_request.h"

namespace firesteel::cpu {

SortSchedule choose_sort(const Problem& problem) {
  return {TaskShape(problem.kernel.loops.size(), 1)};
}

std::vector<SortSchedule> neighbours(const Problem& problem, const SortSchedule& schedule) {
  std::vector<SortSchedule> found;
  vary(found, schedule, &SortSchedule::task, tasks_near(schedule.task, problem.kernel.loops, 1));
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const SortSchedule& schedule) {
  constexpr int kWorkForAKey = 64;
  const loop::Loops& loops = problem.kernel.loops;
  const auto& sort = std::get<loop::Sort>(problem.kernel.form);
  const Size request = sort.count * kSortCountUnit + sort_flags(sort.keys->dtype, sort.descending);
  const auto sort_row = [&] {
    const std::array arguments = {emitter.address(*sort.keys), emitter.address(*sort.place),
                                  emitter.index(sort.length), emitter.index(request)};
    emitter.builder().call("firesteel_argsort", {}, arguments);
  };
  const Size tasks =
      for_each_task(emitter, loops, blocks_of(schedule.task),
                    [&](std::span<const Span> spans) { for_each(emitter, spans, sort_row); });
  return {tasks, iterations(loops) * sort.length * kWorkForAKey};
}

}  // namespace firesteel::cpu
