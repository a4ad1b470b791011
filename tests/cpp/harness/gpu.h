// Graphs compiled to PTX, and their steps on the emulator.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/cuda/device.h"
#include "compiler/compile.h"
#include "emulator/emulator.h"
#include "harness/machines.h"
#include "ir/reference/array.h"

namespace firesteel::harness {

// So that small tensors get the schedules that large ones get on a real device.
inline constexpr cuda::Device kTinyGpu = {
    .capability = 86, .multiprocessors = 1, .shared_bytes = 99 << 10};

struct GpuRecord {
  std::string schedules;  // A line for each distinct kernel.
  std::string ptx;
  std::vector<emulator::Traffic> launches;
};

class Gpu {
 public:
  Gpu(const cuda::Device& device, const Walk& walk, GpuRecord* record);

  CompiledGraph compile(const Graph& graph);
  const std::string& schedules() const { return schedules_; }

  // Kernels may touch only `memory`. Throws the step's fault, if it has one.
  void run(const runtime::Plan& plan, std::size_t step, const Integers& formulas,
           const std::vector<void*>& buffers, const Integers& parameters, void* scratch,
           std::vector<std::span<const std::byte>> memory);

 private:
  const emulator::Kernel& find(const std::string& symbol) const;

  std::string schedules_;
  std::shared_ptr<const Backend> backend_;
  GpuRecord* record_;
  std::vector<emulator::Module> modules_;
  std::uint64_t launches_ = 0;
};

}  // namespace firesteel::harness
