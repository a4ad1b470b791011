#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/cpu_module.h"
#include "backends/cpu/generate.h"
#include "backends/cpu/probes.h"
#include "backends/llvm/codegen.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

std::string_view architecture(const Target& target) {
  return std::string_view(target.triple).substr(0, target.triple.find('-'));
}

}  // namespace

const Target& host() {
  static const Target detected = codegen::detect_host();
  return detected;
}

std::string CpuBackend::description() const {
  return text("{} with {}-bit vectors", target_.cpu, 8 * target_.vector_bytes);
}

std::string CpuBackend::identity() const {
  // The binding names every field, so a new one cannot be forgotten.
  const auto& [triple, cpu, features, vector_bytes, vector_registers, has_fma,
               has_float16_conversions, is_intel, has_separate_adders, emulated_features,
               cache_line_bytes, level1_bytes, level2_bytes, cores] = target_;
  return text("{}\n{}\n{}\n{}\n{}\n{} {} {} {} {} {} {} {} {} {}\n", codegen::build_identity(),
              triple, cpu, features, emulated_features, vector_bytes, vector_registers, has_fma,
              has_float16_conversions, is_intel, has_separate_adders, cache_line_bytes,
              level1_bytes, level2_bytes, cores);
}

Schedule CpuBackend::choose_schedule(const loop::Kernel& kernel,
                                     const loop::Program& program) const {
  if (std::holds_alternative<loop::Control>(kernel.form)) return {"control"};
  return cpu::choose_schedule({kernel, program, target_});
}

std::vector<Schedule> CpuBackend::neighbours(const loop::Kernel& kernel,
                                             const loop::Program& program,
                                             const Schedule& schedule) const {
  if (std::holds_alternative<loop::Control>(kernel.form)) return {};
  return cpu::neighbours({kernel, program, target_}, schedule);
}

std::unique_ptr<Module> CpuBackend::new_module(const std::string& prefix) const {
  return std::make_unique<CpuModule>(target_, prefix);
}

LoadedCode CpuBackend::load(std::span<const std::string> objects,
                            std::span<const std::string> symbols,
                            const FindCallee& find_callee) const {
  if (architecture(target_) != architecture(host())) {
    fail(ErrorKind::Invalid, "code for {} cannot run on {}", target_.triple, host().triple);
  }
  auto [addresses, memory] = codegen::load_objects(objects, symbols, find_callee);
  return {std::move(addresses), std::move(memory)};
}

Probes CpuBackend::probes() const { return write_probes(target_); }

}  // namespace firesteel::cpu
