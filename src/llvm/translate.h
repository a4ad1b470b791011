#pragma once

#include "code/function.h"
#include "target/target.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace firesteel::backend {

// Adds `function` to `module`, instruction for instruction. Variables become stack slots.
llvm::Function& translate(const code::Function& function, const Target& target,
                          llvm::Module& module);

}  // namespace firesteel::backend
