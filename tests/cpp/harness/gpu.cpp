#include "harness/gpu.h"

#include <stdexcept>
#include <utility>

#include "backends/cuda/cuda_backend.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

class WalkingBackend final : public cuda::CudaBackend {
 public:
  WalkingBackend(const cuda::Device& device, Walk walk, std::string& log)
      : CudaBackend(device), walk_(std::move(walk)), log_(log) {}

  Schedule choose_schedule(const loop::Kernel& kernel,
                           const loop::Program& program) const override {
    Schedule schedule =
        follow(walk_, *this, kernel, program, CudaBackend::choose_schedule(kernel, program));
    log_ += to_string(schedule) + "\n";
    return schedule;
  }

 private:
  Walk walk_;
  std::string& log_;
};

}  // namespace

Gpu::Gpu(const cuda::Device& device, const Walk& walk, GpuRecord* record)
    : backend_(std::make_shared<WalkingBackend>(device, walk, schedules_)), record_(record) {}

CompiledGraph Gpu::compile(const Graph& graph) {
  GeneratedGraph generated = generate_graph(graph, {.backend = backend_});
  for (const std::string& ptx : generated.code->compile(1)) {
    modules_.emplace_back(ptx);
    if (record_ != nullptr) record_->ptx += ptx;
  }
  if (record_ != nullptr) record_->schedules += schedules_;
  CompiledGraph compiled{.main = runtime::Program(std::move(generated.main.plan)),
                         .prepared = std::move(generated.prepared)};
  if (!compiled.prepared.empty()) compiled.prepare.emplace(std::move(generated.prepare.plan));
  return compiled;
}

const emulator::Kernel& Gpu::find(const std::string& symbol) const {
  for (const emulator::Module& module : modules_) {
    if (const emulator::Kernel* const kernel = module.find(symbol)) return *kernel;
  }
  throw std::runtime_error("no module has " + symbol);
}

void Gpu::run(const runtime::Plan& plan, std::size_t step, const Integers& formulas,
              const std::vector<void*>& buffers, const Integers& parameters, void* scratch,
              std::vector<std::span<const std::byte>> memory) {
  constexpr std::int64_t kFirstFault = 100;
  const auto number = [](const void* address) { return reinterpret_cast<std::uint64_t>(address); };
  std::int32_t flag = 0;
  memory.push_back(std::as_bytes(std::span(&flag, 1)));
  std::vector<std::uint64_t> arguments;
  for (const void* buffer : buffers) arguments.push_back(number(buffer));
  arguments.insert(arguments.end(), parameters.begin(), parameters.end());
  arguments.insert(arguments.end(), {number(scratch), number(&flag), kFirstFault});
  std::vector<void*> addresses;
  for (std::uint64_t& argument : arguments) addresses.push_back(&argument);
  const auto allocation_at = [&](std::uint64_t address) {
    for (const std::span<const std::byte> bytes : memory) {
      const emulator::Range range{number(bytes.data()), number(bytes.data()) + bytes.size()};
      if (address >= range.begin && address < range.end) return range;
    }
    return emulator::Range{};
  };

  const int most_shared = dynamic_cast<const cuda::CudaBackend&>(*backend_).device().shared_bytes;
  for (const runtime::DeviceStep::Grid& grid : plan.device_steps.at(step).grids) {
    const emulator::Kernel& kernel = find(grid.symbol);
    if (parameter_count(kernel) != std::ssize(arguments) || grid.shared_bytes > most_shared) {
      throw std::runtime_error(grid.symbol + " cannot be launched");
    }
    if (formulas[grid.blocks] == 0) continue;
    const emulator::Traffic traffic =
        emulator::run(kernel, {formulas[grid.blocks], grid.threads, grid.shared_bytes,
                               addresses.data(), allocation_at, ++launches_, record_ != nullptr});
    if (record_ != nullptr) record_->launches.push_back(traffic);
  }
  if (flag == 0) return;
  const runtime::Fault& fault = plan.steps[step].faults.at(flag - kFirstFault - 1);
  throw Error(fault.kind, fault.message);
}

}  // namespace firesteel::harness
