// vector_ir::Builder::assembly in LLVM, with the constraints of NVPTX.
#pragma once

#include <span>
#include <string>

namespace llvm {
class IRBuilderBase;
class Type;
class Value;
}  // namespace llvm

namespace firesteel::codegen {

// Each lane of the result and of the operands is a register of its own.
llvm::Value* write_assembly(llvm::IRBuilderBase& ir, const std::string& text, llvm::Type* element,
                            int lanes, std::span<llvm::Value* const> operands, bool has_effects);

}  // namespace firesteel::codegen
