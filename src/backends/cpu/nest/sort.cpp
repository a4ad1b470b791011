// Sorting is left to the runtime, a row at a time.
#include <array>

#include "backends/cpu/emit/loops.h"
#include "backends/cpu/generators.h"
#include "runtime/plan/support.h"

namespace firesteel::cpu {

Workload emit(Emitter& emitter, const loop::Kernel& kernel, const loop::Sort& sort) {
  constexpr int kWorkForAKey = 64;
  const Size request = sort.count * 256 + runtime::argsort_flags(sort.keys->dtype, sort.descending);
  const Size tasks = for_each_task(emitter, kernel.loops, [&] {
    const std::array arguments = {emitter.address(*sort.keys), emitter.address(*sort.place),
                                  emitter.index(sort.length), emitter.index(request)};
    emitter.builder().call("firesteel_argsort", {}, arguments);
  });
  return {tasks, tasks * sort.length * kWorkForAKey};
}

}  // namespace firesteel::cpu
