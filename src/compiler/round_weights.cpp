#include "compiler/round_weights.h"

#include "compiler/make_kernels.h"
#include "compiler/make_plan.h"
#include "passes/rewrite/store_rounded.h"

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

std::vector<RoundedPart> describe_parts(const rewrite::StoredWeights& stored) {
  std::vector<RoundedPart> parts;
  for (const auto& [source, suffix, type] : stored.parts) {
    parts.push_back({source, suffix, type.dtype});
    for (const Size& size : type.shape) parts.back().shape.push_back(size.constant());
  }
  return parts;
}

std::vector<runtime::Weight> weights_with_parts(const std::vector<runtime::Weight>& of_module,
                                                std::span<const RoundedPart> parts) {
  std::vector<runtime::Weight> weights;
  for (const auto& [source, suffix, dtype, shape] : parts) {
    weights.push_back({of_module[source].name + suffix, dtype, shape});
  }
  weights.insert(weights.end(), of_module.begin(), of_module.end());
  return weights;
}

}  // namespace firesteel
