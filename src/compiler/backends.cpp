#include "compiler/backends.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/product/dot_instructions.h"
#include "backends/cpu/tiling/tiling.h"
#include "compiler/check_instructions.h"
#include "compiler/tiling.h"
#include "runtime/c_api/cpu.h"

namespace firesteel {
namespace {

const Target& target_of(const Backend& backend) {
  return dynamic_cast<const cpu::CpuBackend&>(backend).target();
}

}  // namespace

std::shared_ptr<const Backend> backend_for(const Target& target) {
  return std::make_shared<cpu::CpuBackend>(target);
}

Target host_target() { return cpu::host(); }

std::shared_ptr<const Backend> host_backend() {
  static const std::shared_ptr<const Backend> host = backend_for(cpu::host());
  return host;
}

std::shared_ptr<const Backend> backend_without(const Backend& backend,
                                               std::string_view instruction) {
  if (dynamic_cast<const cpu::CpuBackend*>(&backend) == nullptr) return nullptr;
  const std::optional<Target> lesser = cpu::without_dot(instruction, target_of(backend));
  return lesser ? backend_for(*lesser) : nullptr;
}

std::string_view instruction_for_few_rows(const Backend& backend, std::string_view instruction) {
  const Target& target = target_of(backend);
  return cpu::row_by_row(cpu::find_dot(instruction, target), target).name;
}

bool is_permitted(const Backend& backend, std::string_view instruction) {
  const Target& target = target_of(backend);
  const cpu::DotInstruction& dot = cpu::find_dot(instruction, target);
  return dot.form != cpu::DotInstruction::Form::MatrixUnit || target.emulates(dot.feature) ||
         runtime::may_use_amx();
}

std::optional<Tiling> tiling_of(const Backend& backend, const loop::Kernel& kernel,
                                const loop::Program& program, const Schedule& schedule,
                                std::span<const std::int64_t> parameters, Tiling::Role role,
                                std::int64_t depth) {
  if (dynamic_cast<const cpu::CpuBackend*>(&backend) == nullptr) return std::nullopt;
  return cpu::list_tiles({kernel, program, target_of(backend)}, schedule, parameters, role, depth);
}

}  // namespace firesteel
