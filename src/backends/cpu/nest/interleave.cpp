#include "backends/cpu/nest/interleave.h"

#include <algorithm>
#include <vector>

#include "ir/loop/layout.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using vector_ir::Register;

constexpr std::int64_t kMostInterleaved = 4;
constexpr double kPixelsInATask = 2048;

bool matches(const loop::Kernel& kernel, int lanes) {
  if (kernel.loops.size() < 2 || kernel.passes.size() != 1 || !kernel.passes[0].loops.empty() ||
      kernel.passes[0].stores.size() != 1) {
    return false;
  }
  const Loop& channel = kernel.loops.back();
  const Loop& pixel = kernel.loops[kernel.loops.size() - 2];
  const loop::Store& store = kernel.passes[0].stores[0];
  return channel.extent.is_constant() && channel.extent.constant() <= kMostInterleaved &&
         channel.extent.constant() < lanes && pixel.extent.hint() >= lanes &&
         store.mode == loop::Store::Mode::Assign && !store.exact && store.place &&
         store.place->is_direct_load() &&
         stride_along(store.place->offset(), channel.counter) == Size(1) &&
         stride_along(store.place->offset(), pixel.counter) == channel.extent &&
         std::ranges::all_of(
             loads_in(store.value),
             [&](const loop::TermRef& load) {
               return load->is_direct_load() && typical_step(*load, pixel.counter) <= 1;
             });
}

// Vector number `position` of a0 b0 c0 a1 b1 c1 ...
Register woven(std::span<const Register> vectors, int position) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes();
  if (lanes == 1) return vectors[position];
  Register result = vectors[0];
  for (int source = 0; source < count; ++source) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int element = (position * lanes) + lane;
      picks[lane] = element % count == source ? lanes + (element / count) : lane;
    }
    result = result.builder->shuffle(result, vectors[source], picks);
  }
  return result;
}

loop::Loops outer_loops(const loop::Kernel& kernel) {
  return {kernel.loops.begin(), kernel.loops.end() - 1};
}

}  // namespace

std::optional<InterleavedSchedule> choose_interleaved(const Problem& problem) {
  const int lanes = problem.target.lanes(DType::Float32);
  if (!matches(problem.kernel, lanes)) return std::nullopt;
  return InterleavedSchedule{task_of(outer_loops(problem.kernel), kPixelsInATask, lanes)};
}

std::vector<InterleavedSchedule> neighbours(const Problem& problem,
                                            const InterleavedSchedule& schedule) {
  std::vector<InterleavedSchedule> found;
  vary(
      found, schedule, &InterleavedSchedule::task,
      tasks_near(schedule.task, outer_loops(problem.kernel), problem.target.lanes(DType::Float32)));
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const InterleavedSchedule& schedule) {
  const loop::Kernel& kernel = problem.kernel;
  const int lanes = problem.target.lanes(DType::Float32);
  const Loop& channel = kernel.loops.back();
  const loop::Store& only = kernel.passes[0].stores[0];
  const int count = static_cast<int>(channel.extent.constant());
  const auto emit_strip = [&] {
    const Strip strip = emitter.strip();
    std::vector<Register> values;
    for (int i = 0; i < count; ++i) {
      const auto bound = emitter.bind(channel.counter, emitter.builder().index(i));
      values.push_back(emitter.wide_value(only.value));
    }
    const auto bound = emitter.bind(channel.counter, emitter.builder().index(0));
    for (int i = 0; i < count; ++i) {
      store(offset(emitter.address(*only.place), i * strip.lanes), woven(values, i),
            strip.mask ? woven(std::vector(count, strip.mask), i) : Register{});
    }
  };
  const Size tasks = for_each_task(
      emitter, outer_loops(kernel), blocks_of(schedule.task), [&](std::span<const Span> spans) {
        for_each(emitter, spans.first(spans.size() - 1),
                 [&] { for_each_strip(emitter, spans.back(), {lanes, lanes}, emit_strip); });
      });
  return {tasks, 2 * work_along_columns(kernel, lanes)};
}

}  // namespace firesteel::cpu
