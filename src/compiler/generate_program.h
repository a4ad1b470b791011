// From kernels to vector code, with equal kernels generated once.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/generate.h"
#include "ir/loop/kernel.h"

namespace firesteel {

struct GeneratedProgram {
  std::vector<vector_ir::Function> functions;  // The kernels, then their subroutines.
  std::vector<cpu::Workload> workloads;        // For each of those kernels.
  std::vector<int> function_of_kernel;
  Size scratch_bytes;
};

// The functions' names start with `prefix`. If the program runs only once, its maps, which mostly
// wait for memory, are not worth optimising. `tuned`, unless it is empty, has a target for each
// kernel.
GeneratedProgram generate_program(const loop::Program& program, const Target& target,
                                  std::string_view prefix = "", bool runs_once = false,
                                  std::span<const Target> tuned = {});

}  // namespace firesteel
