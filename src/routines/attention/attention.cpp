// Attention over a paged cache of keys and values, for the language-model engine. The cache is no
// operand: the first one is a paged::Step, which says where it is.
#include <array>

#include "routines/attention/engines.h"
#include "routines/routine.h"

namespace firesteel::routines {
namespace attention {
namespace {

void run_widest(const Task& task) {
#ifdef __x86_64__
  if (task.step.vector_bytes == 64) return run_avx512(task);
  if (task.step.vector_bytes == 32) return run_avx2(task);
#endif
  run_baseline(task);
}

// The tensors are the step, keys and values, and then a result that only orders the two routines.
// To attend, that is an operand, before the queries and the result.
std::int32_t run_tasks(const RoutineCall& call, bool attends) {
  const auto& step = *call.tensor<const paged::Step>(0);
  paged::Layer layer{};
  std::memcpy(&layer, call.arguments, sizeof layer);
  // A thread's tasks are neighbours, and so mostly share a head's keys.
  const int tiles = attends ? step.tile_count : step.early_tiles;
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const auto tile = static_cast<int>(task % tiles);
    const bool stores = !attends || tile >= step.early_tiles;
    run_widest({.step = step,
                .layer = layer,
                .tile = tile,
                .head = static_cast<int>(task / tiles),
                .keys = stores ? call.tensor<float>(1) : nullptr,
                .values = call.tensor<float>(2),
                .queries = attends ? call.tensor<float>(4) : nullptr,
                .results = attends ? call.tensor<float>(5) : nullptr,
                .scratch = reinterpret_cast<float*>(call.scratch)});
  }
  return 0;
}

std::int32_t store(const RoutineCall& call) { return run_tasks(call, false); }
std::int32_t attend(const RoutineCall& call) { return run_tasks(call, true); }

}  // namespace
}  // namespace attention

FIRESTEEL_ROUTINE(paged_store, attention::store)
FIRESTEEL_ROUTINE(paged_attention, attention::attend)

std::span<const Routine> attention_routines() {
  static constexpr std::array kRoutines = {
      Routine{"paged_store", firesteel_routine_paged_store},
      Routine{"paged_attention", firesteel_routine_paged_attention}};
  return kRoutines;
}

}  // namespace firesteel::routines
