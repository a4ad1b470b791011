// MultiplyPairs and AddDots of backends/vector_ir/builder.h: an instruction where the target has
// one, else shifts and multiplications.
#pragma once

#include "backends/target/target.h"

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace firesteel::codegen {

struct Factors {
  llvm::Value* a;
  llvm::Value* b;
  bool a_is_signed;
};

llvm::Value* multiply_pairs(llvm::IRBuilderBase& ir, const Target& target, const Factors& factors);
llvm::Value* add_dots(llvm::IRBuilderBase& ir, const Target& target, llvm::Value* sums,
                      const Factors& factors);

}  // namespace firesteel::codegen
