#include "backends/llvm/ptx.h"

#include <llvm-c/Target.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>

#include "backends/llvm/inline_assembly.h"
#include "backends/llvm/translate.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::codegen {
namespace {

constexpr const char* kTriple = "nvptx64-nvidia-cuda";

char constraint_of(const llvm::Type* type) {
  if (type->isFloatingPointTy()) return type->isFloatTy() ? 'f' : 'd';
  switch (type->getIntegerBitWidth()) {
    case 1: return 'b';
    case 16: return 'h';
    case 32: return 'r';
    case 64: return 'l';
    default: fail(ErrorKind::Internal, "PTX has no register of a byte");
  }
}

// PTX is compiled again by the driver, which does all that a higher level would.
std::unique_ptr<llvm::TargetMachine> make_machine(int architecture) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  std::string problem;
  const llvm::Target* const family = llvm::TargetRegistry::lookupTarget(kTriple, problem);
  if (family == nullptr) fail(ErrorKind::Unsupported, "cannot generate PTX: {}", problem);
  llvm::TargetOptions options;
  // Only an explicit multiply_add may round once.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      family->createTargetMachine(kTriple, text("sm_{}", architecture), "+ptx80", options,
                                  std::nullopt, std::nullopt, llvm::CodeGenOptLevel::None));
}

void add_kernel(const DeviceKernel& kernel, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  llvm::IRBuilder<> ir(context);
  const std::vector<llvm::Type*> parameters(kernel.parameter_count, ir.getInt64Ty());
  llvm::Function* const function =
      llvm::Function::Create(llvm::FunctionType::get(ir.getVoidTy(), parameters, false),
                             llvm::Function::ExternalLinkage, kernel.function.name, module);
  function->setDoesNotThrow();
  function->setConvergent();
  std::vector<std::pair<const char*, int>> annotations = {{"kernel", 1},
                                                          {"maxntidx", kernel.threads}};
  if (kernel.takes_all_registers) annotations.emplace_back("minctasm", 1);
  for (const auto& [name, value] : annotations) {
    module.getOrInsertNamedMetadata("nvvm.annotations")
        ->addOperand(llvm::MDNode::get(
            context, {llvm::ValueAsMetadata::get(function), llvm::MDString::get(context, name),
                      llvm::ConstantAsMetadata::get(ir.getInt32(value))}));
  }
  translate_into(kernel.function, {.has_fma = true}, *function);
  std::string problem;
  llvm::raw_string_ostream report(problem);
  if (llvm::verifyFunction(*function, &report)) {
    fail(ErrorKind::Internal, "kernel {} is malformed: {}", kernel.function.name, problem);
  }
}

// LLVM puts two lines of comment around each piece of assembly, and blank lines everywhere.
std::string without_comments(llvm::StringRef listing) {
  std::string kept;
  for (const llvm::StringRef line : llvm::split(listing, '\n')) {
    const llvm::StringRef code = line.split("//").first.rtrim();
    if (!code.empty()) kept.append(code).push_back('\n');
  }
  return kept;
}

std::string generate(std::span<const DeviceKernel> kernels, int architecture) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(architecture);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("firesteel", context);
  module.setTargetTriple(kTriple);
  module.setDataLayout(machine->createDataLayout());
  module.setModuleInlineAsm(text(".extern .shared .align 128 .b8 {}[];", kSharedMemory));
  for (const DeviceKernel& kernel : kernels) add_kernel(kernel, module);

  llvm::SmallString<0> listing;
  llvm::raw_svector_ostream stream(listing);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.add(llvm::createLICMPass());
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile)) {
    fail(ErrorKind::Unsupported, "cannot write PTX");
  }
  passes.run(module);
  return without_comments(listing);
}

}  // namespace

llvm::Value* write_assembly(llvm::IRBuilderBase& ir, const std::string& text, llvm::Type* element,
                            int lanes, std::span<llvm::Value* const> operands, bool has_effects) {
  std::string constraints;
  // A result may be written before the operands are read.
  for (int i = 0; i < lanes; ++i) constraints += {'=', '&', constraint_of(element), ','};
  std::vector<llvm::Value*> arguments;
  for (llvm::Value* const operand : operands) {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(operand->getType());
    if (vector == nullptr) arguments.push_back(operand);
    for (unsigned i = 0; vector != nullptr && i < vector->getNumElements(); ++i) {
      arguments.push_back(ir.CreateExtractElement(operand, i));
    }
  }
  std::vector<llvm::Type*> types;
  for (const llvm::Value* argument : arguments) {
    types.push_back(argument->getType());
    constraints += {constraint_of(types.back()), ','};
  }
  if (has_effects) constraints += "~{memory},";
  constraints.pop_back();

  llvm::Type* result = lanes == 0 ? ir.getVoidTy() : element;
  if (lanes > 1) result = llvm::StructType::get(ir.getContext(), std::vector(lanes, element));
  llvm::CallInst* const call =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                         constraints, has_effects),
                    arguments);
  call->setDoesNotThrow();
  if (has_effects) {
    call->setConvergent();
  } else {
    call->setDoesNotAccessMemory();
    call->addFnAttr(llvm::Attribute::WillReturn);
  }
  if (lanes <= 1) return call;
  llvm::Value* joined = llvm::PoisonValue::get(llvm::FixedVectorType::get(element, lanes));
  for (int i = 0; i < lanes; ++i) {
    joined = ir.CreateInsertElement(joined, ir.CreateExtractValue(call, i), i);
  }
  return joined;
}

std::vector<std::string> compile_ptx(std::span<const DeviceKernel> kernels, int architecture,
                                     int threads) {
  // Small modules keep all threads busy, here and in the driver.
  constexpr std::size_t kInstructionsOfAModule = 4000;
  std::vector<std::span<const DeviceKernel>> batches;
  for (std::size_t first = 0, end = 0; first < kernels.size(); first = end) {
    std::size_t filled = 0;
    for (; end < kernels.size() && filled < kInstructionsOfAModule; ++end) {
      if (kernels[end].is_spare != kernels[first].is_spare) break;
      filled += kernels[end].function.instructions.size();
    }
    batches.push_back(kernels.subspan(first, end - first));
  }
  std::vector<std::string> modules(batches.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < batches.size(); i = next++) {
      modules[i] = generate(batches[i], architecture);
      if (logging("assembly")) write_log(modules[i]);
    }
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < threads && i < std::ssize(batches); ++i) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return modules;
}

}  // namespace firesteel::codegen
