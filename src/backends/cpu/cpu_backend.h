// The CPU as the compiler sees it. We choose tiles, vectors and tasks; LLVM selects the
// instructions and allocates the registers.
#pragma once

#include <utility>

#include "backends/backend.h"
#include "backends/cpu/cost_model.h"
#include "backends/target/target.h"

namespace firesteel::cpu {

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(std::move(target)), costs_(target_) {}

  const Target& target() const { return target_; }

  std::string description() const override;
  std::string identity() const override;
  const CostModel& cost_model() const override { return costs_; }
  Schedule choose_schedule(const loop::Kernel& kernel, const loop::Program& program) const override;
  std::vector<Schedule> neighbours(const loop::Kernel& kernel, const loop::Program& program,
                                   const Schedule& schedule) const override;
  std::unique_ptr<Module> new_module(const std::string& prefix) const override;
  LoadedCode load(std::span<const std::string> objects, std::span<const std::string> symbols,
                  const FindCallee& find_callee) const override;
  Probes probes() const override;

 private:
  Target target_;
  CostModel costs_;
};

// The machine that runs this process.
const Target& host();

}  // namespace firesteel::cpu
