// NVIDIA GPUs. Its modules compile to PTX texts, and its launches are grids:
// backends/cuda/emit/step.h has their parameters. Loading them is left to whoever has the driver.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/cost_model.h"
#include "backends/cuda/device.h"

namespace firesteel::cuda {

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const Device& device) : device_(device), costs_(device) {}

  const Device& device() const { return device_; }

  std::string description() const override;
  std::string identity() const override;
  const CostModel& cost_model() const override { return costs_; }
  Schedule choose_schedule(const loop::Kernel& kernel, const loop::Program& program) const override;
  std::vector<Schedule> neighbours(const loop::Kernel& kernel, const loop::Program& program,
                                   const Schedule& schedule) const override;
  std::unique_ptr<Module> new_module(const std::string& prefix) const override;
  // These two throw.
  LoadedCode load(std::span<const std::string> objects, std::span<const std::string> symbols,
                  const FindCallee& find_callee) const override;
  Probes probes() const override;

 private:
  Device device_;
  CostModel costs_;
};

}  // namespace firesteel::cuda
