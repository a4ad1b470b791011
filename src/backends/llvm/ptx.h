// PTX through LLVM. Memory and all that threads do together are inline assembly, so a kernel needs
// no address spaces.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/vector_ir/function.h"

namespace firesteel::codegen {

// The name of a kernel's dynamic shared memory.
constexpr std::string_view kSharedMemory = "firesteel_shared";

struct DeviceKernel {
  vector_ir::Function function;
  int parameter_count;  // Each is an int64.
  int threads;          // Of a block.
  // Otherwise the assembler may spill a few, to fit one more block on a multiprocessor.
  bool takes_all_registers = false;
  bool is_spare = false;  // It may never run, so it shares no module with those that will.
};

// Modules that together define every kernel. `architecture` is such as 80 for sm_80.
std::vector<std::string> compile_ptx(std::span<const DeviceKernel> kernels, int architecture,
                                     int threads);

}  // namespace firesteel::codegen
