#include "compiler/make_plan.h"

#include <utility>

#include "compiler/control_steps.h"
#include "compiler/place_buffers.h"
#include "ir/loop/lineage.h"

namespace firesteel {
namespace {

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

runtime::Step::Link link_of(const loop::Kernel& kernel) {
  using enum runtime::Step::Link;
  if (kernel.link == loop::Link::After) return After;
  return kernel.link == loop::Link::Beside ? Beside : Chained;
}

}  // namespace

UnlinkedPlan make_plan(const Graph& graph, const loop::Program& program, const Schedules& schedules,
                       std::span<const Launch> launches) {
  runtime::Plan plan{.argument_count =
                         static_cast<int>(graph.inputs.size() + graph.outputs.size())};
  FormulaWriter formulas(graph.parameter_count, graph.found_count);
  std::vector<loop::Signature> signatures;
  signatures.reserve(program.kernels.size());
  for (const loop::Kernel& kernel : program.kernels) signatures.push_back(signature_of(kernel));
  BufferPlaces places(graph, program, signatures, formulas, plan);
  const auto is_late = [&](const Size& size) { return is_found(size, graph.parameter_count); };

  std::vector<std::string> symbols;
  for (std::size_t i = 0; i < signatures.size(); ++i) {
    const loop::Kernel& kernel = program.kernels[i];
    const Launch& launch = launches[schedules.of_kernel[i]];
    symbols.push_back(launch.symbol);
    runtime::Step step{.name = full_name_of(kernel, program),
                       .tasks = formulas.add(launch.tasks),
                       .work = formulas.add(launch.work),
                       .link = link_of(kernel)};
    if (is_late(launch.scratch_bytes)) step.scratch_bytes = formulas.add(launch.scratch_bytes);
    for (const int id : signatures[i].buffers) {
      if (program.buffers[id].is_in_scratch() || std::holds_alternative<loop::Control>(kernel.form))
        continue;
      step.buffers.push_back(
          places.at(id, kernel.origins.contains(id) ? kernel.origins.at(id) : 0));
    }
    for (const int id : signatures[i].faults) {
      step.faults.push_back({program.faults[id].kind, program.faults[id].message});
    }
    plan.steps.push_back(std::move(step));
    if (!launch.grids.empty()) plan.device_steps.push_back(device_step(launch, formulas));
  }
  add_control_steps(program, places, formulas, plan);
  Size scratch_bytes;
  for (const Launch& launch : launches) {
    if (!is_late(launch.scratch_bytes)) scratch_bytes = max(scratch_bytes, launch.scratch_bytes);
  }
  plan.scratch_bytes = formulas.add(scratch_bytes);
  plan.formulas = std::move(formulas).finish();
  return {std::move(plan), std::move(symbols)};
}

runtime::Program link(UnlinkedPlan unlinked, const MachineCode& machine) {
  for (std::size_t step = 0; step < unlinked.symbols.size(); ++step) {
    if (unlinked.symbols[step].empty()) continue;
    unlinked.plan.steps[step].function = machine.functions.at(unlinked.symbols[step]);
  }
  unlinked.plan.code = machine.keep_loaded;
  return runtime::Program(std::move(unlinked.plan));
}

}  // namespace firesteel
