// From a kernel to vector code: tiles, strips and tasks for one target.
#pragma once

#include <string>
#include <vector>

#include "backends/target/target.h"
#include "backends/vector_ir/function.h"
#include "ir/loop/kernel.h"

namespace firesteel::cpu {

// What a runtime needs to know to share a kernel among threads.
struct Workload {
  Size tasks;
  Size work;  // Roughly how many vector instructions.
};

struct GeneratedKernel {
  // It takes the buffers of the kernel's signature, but for rows, which are in its scratch memory.
  vector_ir::Function function;
  std::vector<vector_ir::Function> subroutines;  // Those of equal name are equal.
  Workload workload;
  Size scratch_bytes;
};

// Every function's name starts with `prefix`.
GeneratedKernel generate(const loop::Kernel& kernel, const loop::Program& program,
                         const Target& target, const std::string& prefix, const std::string& name);

}  // namespace firesteel::cpu
