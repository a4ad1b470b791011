#include "compiler/generate_program.h"

#include <map>
#include <unordered_map>
#include <utility>

#include "ir/loop/lineage.h"
#include "ir/loop/print.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {

GeneratedProgram generate_program(const loop::Program& program, const Target& target,
                                  std::string_view prefix, bool runs_once,
                                  std::span<const Target> tuned) {
  GeneratedProgram generated;
  std::unordered_map<std::string, int> positions;
  std::map<std::string, vector_ir::Function> subroutines;
  for (const loop::Kernel& kernel : program.kernels) {
    const auto [entry, is_new] =
        positions.try_emplace(to_string(kernel, program), static_cast<int>(positions.size()));
    generated.function_of_kernel.push_back(entry->second);
    if (!is_new) continue;
    const Target& own = tuned.empty() ? target : tuned[generated.function_of_kernel.size() - 1];
    const std::string name = text("{}_{}", full_name_of(kernel, program), entry->second);
    // Under a profiler each kernel has subroutines of its own, so that their time is in its name.
    const cpu::Problem problem{kernel, program, own};
    const Schedule schedule = cpu::choose_schedule(problem);
    cpu::GeneratedKernel made =
        is_profiled() ? cpu::emit(problem, schedule, text("{}{}_", prefix, name), "main")
                      : cpu::emit(problem, schedule, std::string(prefix), name);
    for (vector_ir::Function& subroutine : made.subroutines) {
      subroutines.try_emplace(std::string(subroutine.name), std::move(subroutine));
    }
    made.function.is_cold = runs_once && std::holds_alternative<loop::Nest>(kernel.form) &&
                            kernel.passes[0].loops.empty();
    generated.functions.push_back(std::move(made.function));
    generated.workloads.push_back(made.workload);
    generated.scratch_bytes = max(generated.scratch_bytes, made.scratch_bytes);
  }
  for (auto& entry : subroutines) generated.functions.push_back(std::move(entry.second));
  if (logging("code")) {
    for (const vector_ir::Function& function : generated.functions) write_log(to_string(function));
  }
  return generated;
}

}  // namespace firesteel
