#include "compiler/make_plan.h"

#include <utility>

#include "compiler/formula_writer.h"
#include "ir/loop/lineage.h"
#include "passes/memory/arena.h"
#include "passes/memory/in_place.h"
#include "runtime/plan/allocation.h"

namespace firesteel {
namespace {

using loop::Buffer;
using runtime::Place;

struct Lifetimes {
  std::vector<loop::Lifetime> all;
  std::vector<int> of_buffer;  // -1 for one that is not in the arena.
};

// A result that is written over an operand carries that one's lifetime on.
Lifetimes find_lifetimes(const loop::Program& program,
                         std::span<const loop::Signature> signatures) {
  std::vector<int> last_step(program.buffers.size(), -1);
  for (int step = 0; step < std::ssize(signatures); ++step) {
    for (const int id : signatures[step].buffers) last_step[id] = step;
  }
  Lifetimes found{{}, std::vector<int>(program.buffers.size(), -1)};
  std::vector<int>& of_buffer = found.of_buffer;
  for (int step = 0; step < std::ssize(signatures); ++step) {
    for (const auto [written, read] : possible_overwrites(program.kernels[step], program)) {
      if (of_buffer[written] >= 0 || of_buffer[read] < 0 || last_step[read] != step) continue;
      of_buffer[written] = of_buffer[read];
      found.all[of_buffer[read]].last_step = last_step[written];
      last_step[read] = -1;  // It has one heir.
    }
    for (const int id : signatures[step].buffers) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind != Buffer::Kind::Temporary || of_buffer[id] >= 0) continue;
      of_buffer[id] = static_cast<int>(found.all.size());
      found.all.push_back({buffer.elements * byte_size(buffer.dtype), step, last_step[id]});
    }
  }
  return found;
}

// Where each buffer is. Rows have no place: they are in a kernel's scratch memory.
std::vector<Place> place_buffers(const loop::Program& program,
                                 std::span<const loop::Signature> signatures, int input_count,
                                 FormulaWriter& formulas, runtime::Plan& plan) {
  const auto [lifetimes, lifetime_of] = find_lifetimes(program, signatures);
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

runtime::DeviceStep device_step(const Launch& launch, FormulaWriter& formulas) {
  runtime::DeviceStep step{.routine = launch.library.routine};
  for (const auto& [symbol, blocks, threads, shared_bytes] : launch.grids) {
    step.grids.push_back({symbol, formulas.add(blocks), threads, shared_bytes});
  }
  for (const Size& argument : launch.library.arguments) {
    step.routine_arguments.push_back(formulas.add(argument));
  }
  return step;
}

}  // namespace

UnlinkedPlan make_plan(const Graph& graph, const loop::Program& program, const Schedules& schedules,
                       std::span<const Launch> launches) {
  runtime::Plan plan{.argument_count =
                         static_cast<int>(graph.inputs.size() + graph.outputs.size())};
  FormulaWriter formulas(program.parameter_count);
  std::vector<loop::Signature> signatures;
  signatures.reserve(program.kernels.size());
  for (const loop::Kernel& kernel : program.kernels) signatures.push_back(signature_of(kernel));
  const std::vector<Place> places =
      place_buffers(program, signatures, static_cast<int>(graph.inputs.size()), formulas, plan);

  std::vector<std::string> symbols;
  for (std::size_t i = 0; i < signatures.size(); ++i) {
    const Launch& launch = launches[schedules.of_kernel[i]];
    symbols.push_back(launch.symbol);
    runtime::Step step{.name = full_name_of(program.kernels[i], program),
                       .tasks = formulas.add(launch.tasks),
                       .work = formulas.add(launch.work)};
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
    if (!launch.grids.empty()) plan.device_steps.push_back(device_step(launch, formulas));
  }
  Size scratch_bytes;
  for (const Launch& launch : launches) scratch_bytes = max(scratch_bytes, launch.scratch_bytes);
  plan.scratch_bytes = formulas.add(scratch_bytes);
  plan.formulas = std::move(formulas).finish();
  return {std::move(plan), std::move(symbols)};
}

runtime::Program link(UnlinkedPlan unlinked, const MachineCode& machine) {
  for (std::size_t step = 0; step < unlinked.symbols.size(); ++step) {
    unlinked.plan.steps[step].function = machine.functions.at(unlinked.symbols[step]);
  }
  unlinked.plan.code = machine.keep_loaded;
  return runtime::Program(std::move(unlinked.plan));
}

}  // namespace firesteel
