#include "backends/cuda/nest/scatter.h"

#include "backends/cuda/nest/nest.h"

namespace firesteel::cuda {
namespace {

using loop::apply_term;
using loop::Kernel;
using loop::load_term;
using loop::Store;
using loop::TermRef;

// All of the scatter's loops as those of a map.
void emit_for_each_update(Step& step, const Problem& problem, const Store& store) {
  const Kernel& scatter = problem.kernel;
  const bool keeps_last =
      !scatter.loops.empty() && is_contiguous_along(*store.place, scatter.loops.back());
  Kernel map{.loops = scatter.loops, .passes = {{{}, {store}}}};
  const loop::Loops& ordered = scatter.passes[0].loops;
  map.loops.insert(keeps_last ? map.loops.end() - 1 : map.loops.end(), ordered.begin(),
                   ordered.end());
  NestSchedule schedule = choose_nest(problem.with(map));
  schedule.is_atomic = store.mode == Store::Mode::Update;
  if (schedule.is_atomic) schedule.lanes = 1;
  emit_nest(step, problem.with(map), schedule);
}

}  // namespace

std::optional<Schedule> choose_scatter(const Problem& problem) {
  const loop::Pass& pass = problem.kernel.passes[0];
  const Store& store = pass.stores[0];
  constexpr std::int64_t kFewUpdates = 8;
  if (store.mode != Store::Mode::Update || typical(pass.loops) <= kFewUpdates) return {};
  const DType dtype = store.place->dtype;
  if (store.combiner) {
    const bool is_allowed = store.combiner == Primitive::Add && byte_size(dtype) >= 4 &&
                            !(is_float(dtype) && problem.device.is_deterministic);
    return is_allowed ? std::optional(Schedule{"atomic_sums"}) : std::nullopt;
  }
  // Three grids take as long as this many updates in turn. The table is as large as the target.
  constexpr std::int64_t kManyUpdates = 128;
  constexpr std::int64_t kLargestTable = 1 << 24;
  const Size& elements = problem.program.buffers[store.place->id].elements;
  const std::int64_t updates = typical(pass.loops) * typical(problem.kernel.loops);
  const bool pays = typical(pass.loops) >= kManyUpdates && elements != 0 &&
                    !store.place->is_direct_load() &&
                    elements.hint() <= std::max(kLargestTable, 2 * updates);
  return pays ? std::optional(Schedule{"last_wins"}) : std::nullopt;
}

void emit_atomic_sums(Step& step, const Problem& problem) {
  emit_for_each_update(step, problem, problem.kernel.passes[0].stores[0]);
}

void emit_last_wins(Step& step, const Problem& problem) {
  const loop::Pass& pass = problem.kernel.passes[0];
  const loop::Term& place = *pass.stores[0].place;
  Size order = 0;
  for (const loop::Loop& loop : pass.loops) order = order * loop.extent + loop.counter;
  const bool is_narrow = provably_less(iterations(pass.loops), std::int64_t{1} << 31);
  const DType dtype = is_narrow ? DType::Int32 : DType::Int64;
  const TermRef own = apply_term(Primitive::Cast, dtype, {loop::index_term(order)});
  const int table = step.new_buffer(dtype, problem.program.buffers[place.id].elements);
  const TermRef claim = load_term(dtype, table, place.offset(), place.operands);
  emit_for_each_update(step, problem, {claim, loop::constant_term(dtype, 0.0)});
  emit_for_each_update(step, problem, {claim, own, Store::Mode::Update, Primitive::Maximum});
  const TermRef has_won = apply_term(Primitive::Equal, DType::Bool, {claim, own});
  const TermRef writes = apply_term(Primitive::And, DType::Bool, {place.operands[1], has_won});
  emit_for_each_update(
      step, problem,
      {load_term(place.dtype, place.id, place.offset(), {place.operands[0], writes}),
       pass.stores[0].value});
}

}  // namespace firesteel::cuda
