// A plan's PTX on a GPU. The driver compiles each text when one of its kernels is first wanted, so
// never those whose work a library does.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gpu/gpu.h"
#include "runtime/plan/program.h"

namespace firesteel::gpu {

// What Plan::code points to in a plan for a GPU.
using Ptx = std::vector<std::string>;

// For one thread at a time, within the GPU's Scope.
class Kernels {
 public:
  Kernels(const runtime::Plan& plan, Gpu& gpu);

  // The driver's function, which may be launched with the grid's shared memory.
  void* find(const runtime::DeviceStep::Grid& grid);

 private:
  struct Entry {
    std::size_t text;
    void* function = nullptr;
  };

  Gpu* gpu_;
  std::shared_ptr<const Ptx> texts_;
  std::vector<Resource> modules_;  // For each text.
  std::unordered_map<std::string_view, Entry> entries_;
};

}  // namespace firesteel::gpu
