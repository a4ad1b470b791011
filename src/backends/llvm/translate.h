#pragma once

#include "backends/target/target.h"
#include "backends/vector_ir/function.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace firesteel::codegen {

// Adds `function` to `module`, instruction for instruction. Variables become stack slots.
llvm::Function& translate(const vector_ir::Function& function, const Target& target,
                          llvm::Module& module);
// The same into a function that has been declared with other parameters.
void translate_into(const vector_ir::Function& function, const Target& target,
                    llvm::Function& declared);

}  // namespace firesteel::codegen
