#include "driver/generate_program.h"

#include <unordered_map>
#include <utility>

#include "loop/print.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {

GeneratedProgram generate_program(const loop::Program& program, const Target& target,
                                  std::string_view prefix) {
  GeneratedProgram generated;
  std::unordered_map<std::string, int> positions;
  for (const loop::Kernel& kernel : program.kernels) {
    const auto [entry, is_new] =
        positions.try_emplace(to_string(kernel, program), static_cast<int>(positions.size()));
    generated.function_of_kernel.push_back(entry->second);
    if (!is_new) continue;
    cpu::GeneratedKernel made = cpu::generate(
        kernel, program, target, text("{}{}_{}", prefix, name_of(kernel), entry->second));
    if (logging("code")) write_log(to_string(made.function));
    generated.functions.push_back(std::move(made.function));
    generated.workloads.push_back(made.workload);
    generated.scratch_bytes = max(generated.scratch_bytes, made.scratch_bytes);
  }
  return generated;
}

}  // namespace firesteel
