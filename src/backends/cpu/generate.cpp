#include "backends/cpu/generate.h"

#include <utility>

#include "backends/cpu/generators.h"

namespace firesteel::cpu {

GeneratedKernel generate(const loop::Kernel& kernel, const loop::Program& program,
                         const Target& target, const std::string& prefix, const std::string& name) {
  Emitter emitter(kernel, program, target, prefix);
  const Workload workload =
      std::visit([&](const auto& form) { return emit(emitter, kernel, form); }, kernel.form);
  const Size scratch_bytes = emitter.scratch_bytes();
  std::vector<vector_ir::Function> subroutines = emitter.take_subroutines();
  return {std::move(emitter).finish(name), std::move(subroutines), workload, scratch_bytes};
}

}  // namespace firesteel::cpu
