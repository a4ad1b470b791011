#include "compiler/gpu_backend.h"

#include <utility>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/product/choice.h"
#include "compiler/library_call.h"
#include "gpu/kernels.h"
#include "gpu/routine.h"

namespace firesteel {
namespace {

// Offers the large products to the libraries. Their generated kernels stay, in case one declines.
class ModuleWithLibraries final : public Module {
 public:
  ModuleWithLibraries(std::unique_ptr<Module> kernels, const cuda::Device& device)
      : kernels_(std::move(kernels)), device_(device) {}

  Launch emit(const loop::Kernel& kernel, const loop::Program& program, const Schedule& schedule,
              const std::string& name, bool runs_once) override {
    Launch launch = kernels_->emit(kernel, program, schedule, name, runs_once);
    if (cuda::prefers_library(kernel, device_)) launch.library = library_call_for(kernel);
    return launch;
  }

  std::string fingerprint() const override { return kernels_->fingerprint(); }
  std::vector<std::string> compile(int threads) const override {
    return kernels_->compile(threads);
  }
  std::string print() const override { return kernels_->print(); }
  Listing disassemble(const std::string& symbol) const override {
    return kernels_->disassemble(symbol);
  }
  bool is_vectorised(const std::string& symbol) const override {
    return kernels_->is_vectorised(symbol);
  }

 private:
  std::unique_ptr<Module> kernels_;
  cuda::Device device_;
};

class GpuBackend final : public cuda::CudaBackend {
 public:
  GpuBackend(const cuda::Device& device, const gpu::Gpu* gpu) : CudaBackend(device), gpu_(gpu) {}

  const gpu::Gpu* gpu() const { return gpu_; }

  std::unique_ptr<Module> new_module(const std::string& prefix) const override {
    return std::make_unique<ModuleWithLibraries>(CudaBackend::new_module(prefix), device());
  }

  // The kernels get no address. A launcher hands their PTX to the driver.
  LoadedCode load(std::span<const std::string> objects, std::span<const std::string> symbols,
                  const FindCallee& /*find_callee*/) const override {
    return {std::vector<void*>(symbols.size()),
            std::make_shared<const gpu::Ptx>(objects.begin(), objects.end())};
  }

 private:
  const gpu::Gpu* gpu_;
};

Options for_device(Options options, const cuda::Device& device, const gpu::Gpu* gpu) {
  options.backend = std::make_shared<const GpuBackend>(device, gpu);
  options.autotune = false;  // It times kernels on the host.
  if (options.rounding != Rounding::All) options.rounding = Rounding::Exact;
  return options;
}

}  // namespace

Options for_gpu(Options options, const gpu::Gpu& gpu, bool is_deterministic) {
  const gpu::Properties& properties = gpu.properties();
  cuda::Device device = cuda::typical_device(properties.capability);
  device.multiprocessors = properties.multiprocessors;
  device.shared_bytes = properties.shared_bytes;
  device.has_libraries = gpu::has_libraries();
  device.is_deterministic = is_deterministic;
  return for_device(std::move(options), device, &gpu);
}

Options for_capability(Options options, int capability) {
  return for_device(std::move(options), cuda::typical_device(capability), nullptr);
}

bool is_for_gpu(const Backend& backend) {
  return dynamic_cast<const GpuBackend*>(&backend) != nullptr;
}

const gpu::Gpu* gpu_of(const Backend& backend) {
  const auto* const own = dynamic_cast<const GpuBackend*>(&backend);
  return own != nullptr ? own->gpu() : nullptr;
}

}  // namespace firesteel
