#include "backends/cuda/cuda_backend.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "backends/cuda/generate.h"
#include "backends/cuda/product/choice.h"
#include "backends/llvm/codegen.h"
#include "support/text.h"

namespace firesteel::cuda {
namespace {

class CudaModule final : public Module {
 public:
  CudaModule(const Device& device, std::string prefix)
      : device_(device), prefix_(std::move(prefix)) {}

  Launch emit(const loop::Kernel& kernel, const loop::Program& program, const Schedule& schedule,
              const std::string& name, bool /*runs_once*/) override {
    std::string symbol = prefix_ + name;
    std::ranges::replace_if(
        symbol, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    const Problem problem{kernel, program, device_};
    Step step(problem, symbol);
    cuda::emit(step, problem, schedule);
    Launch launch{symbol, step.grids()[0].blocks, 0, step.scratch_bytes(), step.grids()};
    for (const Grid& grid : launch.grids) launch.work = launch.work + grid.blocks * grid.threads;
    for (codegen::DeviceKernel& code : step.take_code()) {
      code.is_spare = prefers_library(kernel, device_);
      kernels_.push_back(std::move(code));
    }
    return launch;
  }

  std::string fingerprint() const override {
    std::string all;
    for (const auto& [function, parameter_count, threads, takes_all_registers, is_spare] :
         kernels_) {
      all += text("{} {} {} {} {} {}\n", codegen::hash_bytes(vector_ir::fingerprint(function)),
                  function.name, parameter_count, threads, takes_all_registers, is_spare);
    }
    return all;
  }

  std::vector<std::string> compile(int threads) const override {
    return codegen::compile_ptx(kernels_, device_.architecture(), threads);
  }

  std::string print() const override {
    return join(
        kernels_, [](const codegen::DeviceKernel& own) { return to_string(own.function); }, "");
  }

  Listing disassemble(const std::string& symbol) const override {
    return {codegen::compile_ptx({&find(symbol), 1}, device_.architecture(), 1).at(0)};
  }

  // Its threads are the lanes.
  bool is_vectorised(const std::string& /*symbol*/) const override { return true; }

 private:
  const codegen::DeviceKernel& find(const std::string& symbol) const {
    for (const codegen::DeviceKernel& kernel : kernels_) {
      if (kernel.function.name == symbol) return kernel;
    }
    fail(ErrorKind::Internal, "there is no kernel {}", symbol);
  }

  Device device_;
  std::string prefix_;
  std::vector<codegen::DeviceKernel> kernels_;
};

}  // namespace

std::string CudaBackend::description() const {
  return text("sm_{} with {} multiprocessors", device_.capability, device_.multiprocessors);
}

std::string CudaBackend::identity() const {
  const auto& [capability, multiprocessors, shared_bytes, has_libraries, is_deterministic] =
      device_;
  return text("{}\ncuda {} {} {} {} {}\n", codegen::build_identity(), capability, multiprocessors,
              shared_bytes, has_libraries, is_deterministic);
}

Schedule CudaBackend::choose_schedule(const loop::Kernel& kernel,
                                      const loop::Program& program) const {
  return cuda::choose_schedule({kernel, program, device_});
}

std::vector<Schedule> CudaBackend::neighbours(const loop::Kernel& kernel,
                                              const loop::Program& program,
                                              const Schedule& schedule) const {
  return cuda::neighbours({kernel, program, device_}, schedule);
}

std::unique_ptr<Module> CudaBackend::new_module(const std::string& prefix) const {
  return std::make_unique<CudaModule>(device_, prefix);
}

LoadedCode CudaBackend::load(std::span<const std::string> /*objects*/,
                             std::span<const std::string> /*symbols*/,
                             const FindCallee& /*find_callee*/) const {
  fail(ErrorKind::Invalid, "PTX runs only through NVIDIA's driver");
}

Probes CudaBackend::probes() const {
  fail(ErrorKind::Unsupported, "the limits of a GPU are not measured");
}

}  // namespace firesteel::cuda
