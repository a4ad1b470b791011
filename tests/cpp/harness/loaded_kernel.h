#pragma once

#include "backends/llvm/codegen.h"
#include "runtime/plan/program.h"
#include "runtime/plan/support.h"

namespace firesteel::harness {

// Vector code that a test wrote itself, ready to call.
struct LoadedKernel {
  LoadedKernel(const vector_ir::Function& function, const Target& target)
      : code(codegen::load_objects(codegen::compile_objects({&function, 1}, target, 1),
                                   {&function.name, 1}, runtime::find_support_function)),
        call(reinterpret_cast<runtime::KernelFunction>(code.addresses[0])) {}

  codegen::LoadedObjects code;
  runtime::KernelFunction call;
};

}  // namespace firesteel::harness
