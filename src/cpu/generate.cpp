#include "cpu/generate.h"

#include <utility>

#include "cpu/generators.h"

namespace firesteel::cpu {

GeneratedKernel generate(const loop::Kernel& kernel, const loop::Program& program,
                         const Target& target, std::string name) {
  Emitter emitter(kernel, program, target);
  const Workload workload =
      std::visit([&](const auto& form) { return emit(emitter, kernel, form); }, kernel.form);
  const Size scratch_bytes = emitter.scratch_bytes();
  return {std::move(emitter).finish(std::move(name)), workload, scratch_bytes};
}

}  // namespace firesteel::cpu
