#include "compiler/round_weights.h"

#include "compiler/make_kernels.h"
#include "compiler/make_plan.h"

namespace firesteel {

GeneratedGraph generate_rounding(const Graph& rounding, const Backend& backend,
                                 const std::string& prefix) {
  const loop::Program program = make_kernels(rounding, backend.cost_model());
  const Schedules schedules = choose_schedules(program, backend);
  const std::shared_ptr<Module> code = backend.new_module(prefix);
  const std::vector<Launch> launches =
      emit_program(*code, program, schedules, "round_", /*runs_once=*/true);
  return {.code = code, .main = make_plan(rounding, program, schedules, launches)};
}

runtime::Plan compile_rounding(const Graph& rounding, const Options& options) {
  const GeneratedGraph generated = generate_rounding(rounding, *options.backend, "");
  const MachineCode machine =
      machine_code(*generated.code, generated.main.symbols, *options.backend,
                   options.cache_directory, options.compile_threads);
  return link(generated.main, machine).plan();
}

}  // namespace firesteel
