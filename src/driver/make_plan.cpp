#include "driver/make_plan.h"

#include <utility>

#include "driver/formula_writer.h"
#include "loop/arena.h"
#include "loop/lineage.h"
#include "runtime/allocation.h"

namespace firesteel {
namespace {

using loop::Buffer;
using runtime::Place;

// Where each buffer is. Rows have no place: they are in a kernel's scratch memory.
std::vector<Place> place_buffers(const loop::Program& program,
                                 std::span<const loop::Signature> signatures, int input_count,
                                 FormulaWriter& formulas, runtime::Plan& plan) {
  std::vector<loop::Lifetime> lifetimes;
  std::vector<int> lifetime_of(program.buffers.size(), -1);
  for (int step = 0; step < std::ssize(signatures); ++step) {
    for (const int id : signatures[step].buffers) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind != Buffer::Kind::Temporary) continue;
      if (lifetime_of[id] < 0) {
        lifetime_of[id] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({buffer.elements * byte_size(buffer.dtype), step, step});
      }
      lifetimes[lifetime_of[id]].last_step = step;
    }
  }
  const loop::ArenaPlan arena = loop::plan_arena(lifetimes, runtime::Allocation::kAlignment);
  plan.arena_bytes = formulas.add(arena.bytes);

  std::vector<Place> places;
  for (const Buffer& buffer : program.buffers) {
    Place place{Place::Kind::Argument, buffer.index};
    if (buffer.kind == Buffer::Kind::Output) {
      place.index += input_count;
    } else if (buffer.kind == Buffer::Kind::Literal) {
      place = {Place::Kind::Literal, static_cast<int>(plan.literals.size())};
      plan.literals.push_back(buffer.data);
    } else if (const int lifetime = lifetime_of[places.size()]; lifetime >= 0) {
      place = {Place::Kind::Arena, formulas.add(arena.offsets[lifetime])};
    }
    places.push_back(place);
  }
  return places;
}

}  // namespace

runtime::Plan make_plan(const Graph& graph, const loop::Program& program,
                        const GeneratedProgram& generated) {
  runtime::Plan plan{.argument_count =
                         static_cast<int>(graph.inputs.size() + graph.outputs.size())};
  FormulaWriter formulas(program.parameter_count);
  std::vector<loop::Signature> signatures;
  signatures.reserve(program.kernels.size());
  for (const loop::Kernel& kernel : program.kernels) signatures.push_back(signature_of(kernel));
  const std::vector<Place> places =
      place_buffers(program, signatures, static_cast<int>(graph.inputs.size()), formulas, plan);

  for (std::size_t i = 0; i < signatures.size(); ++i) {
    const int function = generated.function_of_kernel[i];
    runtime::Step step{.name = full_name_of(program.kernels[i], program),
                       .tasks = formulas.add(generated.workloads[function].tasks),
                       .work = formulas.add(generated.workloads[function].work)};
    for (const int id : signatures[i].buffers) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind == Buffer::Kind::Row) continue;
      Place& place = step.buffers.emplace_back(places[id]);
      if (const auto& origins = program.kernels[i].origins; origins.contains(id)) {
        place.shift = formulas.add(origins.at(id) * byte_size(buffer.dtype));
      }
    }
    for (const int id : signatures[i].faults) {
      step.faults.push_back({program.faults[id].kind, program.faults[id].message});
    }
    plan.steps.push_back(std::move(step));
  }
  plan.scratch_bytes = formulas.add(generated.scratch_bytes);
  plan.formulas = std::move(formulas).finish();
  return plan;
}

}  // namespace firesteel
